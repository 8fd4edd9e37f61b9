"""Resolving a DATA argument: finding its source, then splitting and filtering it."""

import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, suggest
from trunkhub.core.files import PathLike
from trunkhub.data.assembly import assemble, with_splits_of_paths, without_splits
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.filters import apply_filters
from trunkhub.data.listing import Listing, split_name
from trunkhub.data.names import Names
from trunkhub.data.sources.detect import expand, list_files, list_folder
from trunkhub.data.sources.identifiers import with_groups
from trunkhub.data.sources.known import KNOWN, fetch_known, known_name
from trunkhub.data.sources.options import NONE, SourceOptions, UnclearDataError
from trunkhub.data.sources.remote import fetch_hub
from trunkhub.data.sources.tree import is_output_folder, scan
from trunkhub.data.spec import Choice, Spec, write_choice
from trunkhub.data.splits import HELD_OUT_FRACTION, complete_splits

_SAMPLE = "sample"
_BUNDLED_SAMPLE = "bundled:sample"
_DATA_HELP = (
    "DATA is a folder, manifest or shards, a known data set's name, hf:owner/name or sample"
)


def open_data(
    data: PathLike | Dataset,
    *,
    classes: Choice | None = None,
    domains: Choice | None = None,
    test_domain: str | None = None,
) -> Dataset:
    """Open a data set of images.

    If the source has no test split, its validation split is used, or else one is sampled from
    each class. `Dataset.notes` says which. Only sampling reads the images, to keep copies and
    repeated shots of one object on one side.

    Args:
        data: A folder, a manifest, Parquet or tar files, packed data, a known data set's name,
            `hf:owner/name`, `sample`, or an open `Dataset`. A string may end with options, as in
            `photos::test_size=0.1::split_seed=1` or `pacs::test_domain=sketch`.
        classes: Keep only these classes: a list of names or indices, or text such as `cat,dog`
            or `0::2`.
        domains: Keep only these domains, given in the same way.
        test_domain: Use all of this domain as the test split, and train on the others.

    Returns:
        The data set with its classes and splits.

    Raises:
        InputError: If the source is missing or malformed, or an option does not apply to it.
    """
    # The keywords become options of the DATA string, so that `Dataset.spec` reopens the same data.
    given = {"classes": classes, "domains": domains, "test_domain": test_domain}
    options = [(key, write_choice(value, key)) for key, value in given.items() if value is not None]
    if isinstance(data, Dataset) and not options:
        return data
    spec = _parse_spec(data)
    return _open(replace(spec, options=(*spec.options, *options)))


def _open(spec: Spec, *, sample_test_split: bool = True) -> Dataset:
    """Read the source, give it the splits that it lacks, and filter it."""
    seed, test_size = _split_options(spec)
    if not sample_test_split:
        test_size = 0.0
    dataset = _read_dataset(spec)

    # Sampling comes before filtering, so that no filter moves an image to another split.
    needs_sampling = set(dataset.splits) == {"train"}
    dataset = _with_complete_splits(dataset, seed, test_size)
    dataset = apply_filters(dataset, spec)

    # Few-shot data is split by class, so keeping only its base classes leaves no test split.
    if dataset.class_sets and set(dataset.splits) == {"train"}:
        needs_sampling = True
        dataset = _with_complete_splits(dataset, seed, test_size)

    if not needs_sampling:
        _reject_sampling_options(spec, dataset.name)
    for note in dataset.notes:
        log.info("%s: %s", dataset.name, note)
    return dataset


def _read_dataset(spec: Spec) -> Dataset:
    """Return the unfiltered data set, with only the splits that its source states."""
    listing, name, source = _read_listing(spec)

    split_mode = spec.last("splits") or "stated"
    if split_mode not in ("stated", "sampled"):
        raise InputError(f"splits={split_mode} must be stated or sampled")
    if split_mode == "sampled":
        listing = without_splits(listing)
    elif not spec.last("folders"):
        listing = with_splits_of_paths(listing)
    listing = replace(listing, pixel_range=_pixel_range(spec) or listing.pixel_range)

    # Under the name "sample", a card would give a user's data the bundled sample's licence.
    if name.lower() == "sample" and source not in (_SAMPLE, _BUNDLED_SAMPLE):
        name = "local-sample"
    dataset = assemble(listing, name, str(replace(spec, source=source)))
    if spec.last("group") == "none":
        dataset = _without_groups(dataset)
    return dataset


def _reject_sampling_options(spec: Spec, name: str) -> None:
    """Refuse the options of a sampled test split, for data whose splits are given."""
    for option in ("test_size", "split_seed"):
        if not spec.last(option):
            continue
        message = (
            f"::{option} cannot take effect, as the splits of {name} are given; "
            "drop it, or add ::splits=sampled to ignore them"
        )
        if not spec.last("test_domain"):
            raise InputError(message)
        # With a test domain, the option would only have changed the validation images.
        log.warning("%s", message)


def open_queries(data: PathLike | Dataset, split: str | None) -> ImageSet:
    """Open images for inference. If their labels are ambiguous, open them without labels."""
    try:
        return open_images(data, split)[1]
    except UnclearDataError:
        spec = _parse_spec(data)
        if split is not None or spec.last("classes"):
            raise
    return open_images(f"{spec}::label={NONE}", None)[1]


def open_images(data: PathLike | Dataset, split: str | None) -> tuple[Dataset, ImageSet]:
    """Return the data set and one split, or all images if `split` is None.

    No test split is sampled in the second case, as that would read every image.
    """
    if split is not None:
        dataset = open_data(data)
        return dataset, dataset.split(split)
    if not isinstance(data, Dataset):
        data = _open(_parse_spec(data), sample_test_split=False)
    return data, data.images


def bundled_sample() -> str:
    """Return the DATA string of the bundled images, whatever the working directory holds."""
    return _BUNDLED_SAMPLE if _has_local_sample_folder() else _SAMPLE


def _has_local_sample_folder() -> bool:
    folder = Path(_SAMPLE)
    return folder.is_dir() and not is_output_folder(folder) and bool(scan(folder).images)


def _parse_spec(data: PathLike | Dataset) -> Spec:
    if isinstance(data, Dataset):
        return Spec.parse(data.spec)
    text = os.fspath(data)
    # A file's own name may contain "::", which then starts no option.
    if "::" in text and os.path.exists(text):  # noqa: PTH110
        return Spec(text)
    return Spec.parse(text)


def draw_options(dataset: Dataset) -> tuple[int, float]:
    """Return the seed and the fraction with which a test split is drawn from this data."""
    return _split_options(Spec.parse(dataset.spec))


def _split_options(spec: Spec) -> tuple[int, float]:
    seed = spec.seed("split_seed") or 0
    test_size = spec.last("test_size") or str(HELD_OUT_FRACTION)
    try:
        if 0 <= float(test_size) < 1:
            return seed, float(test_size)
    except ValueError:
        pass
    raise InputError(f"test_size={test_size} must be a number between 0 and 1, such as 0.1")


def _pixel_range(spec: Spec) -> tuple[float, float] | None:
    text = spec.last("pixel_range")
    if not text:
        return None
    with suppress(ValueError):
        low, high = map(float, text.split(":"))
        if -math.inf < low < high < math.inf:
            return low, high
    raise InputError(f"pixel_range={text} must be LOW:HIGH, such as 0:4095")


def _without_groups(dataset: Dataset) -> Dataset:
    """Mark the images as grouped already, so that no repeated shots are looked for."""
    splits = {name: replace(part, groups_known=True) for name, part in dataset.splits.items()}
    return replace(dataset, images=replace(dataset.images, groups_known=True), splits=splits)


def _with_complete_splits(dataset: Dataset, seed: int, test_size: float) -> Dataset:
    splits, notes = complete_splits(dataset.splits, seed=seed, test_size=test_size)
    distinct_notes = dict.fromkeys((*dataset.notes, *notes))
    return replace(dataset, splits=splits, notes=tuple(distinct_notes))


def _read_listing(spec: Spec) -> tuple[Listing, str, str]:
    """Return a source's listing, its public name, and a reference that any process can open."""
    options = SourceOptions.of(spec)
    try:
        listing, name, source = _locate(spec.source, options)
        listing = options.exclusions.applied_to(listing)
        options.exclusions.check_all_matched()
        if not len(listing.paths):
            raise InputError(f"::exclude leaves no image of {spec.source}")
        if options.label == NONE:
            listing = listing.with_columns(label=Names.repeated(None, len(listing.paths)))
        return with_groups(listing, options.group), name, source
    except UnclearDataError as error:
        raise error.for_data(spec) from None


def _locate(source: str, options: SourceOptions) -> tuple[Listing, str, str]:
    if not source.strip():
        raise InputError(f"the data path is empty; {_DATA_HELP}")
    if source == _SAMPLE and _has_local_sample_folder():
        choices = {"./sample": "reads that folder", _BUNDLED_SAMPLE: "reads the bundled images"}
        raise UnclearDataError("sample is both the bundled data and a folder here", choices)
    if source in (_SAMPLE, _BUNDLED_SAMPLE):
        return list_folder(Path(__file__).parent / _SAMPLE, options), _SAMPLE, source

    if source.startswith("hf:"):
        folder, name, pinned = fetch_hub(source)
        return list_folder(folder, options), name, pinned

    # A local path takes precedence over a known data set of the same name.
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111
    known = known_name(source)
    if known and not os.path.exists(path):  # noqa: PTH110
        return _list_known(known, options), known, known
    listing, name = _list_path(source, path, options)
    return listing, listing.name or name, str(path)


def _list_known(name: str, options: SourceOptions) -> Listing:
    """List a known data set, with its customary class names and splits."""
    folder, notes = fetch_known(name)
    listing = list_folder(folder, options)
    listing = replace(listing, notes=(*notes, *listing.notes))
    finish = KNOWN[name].finish
    return finish(listing) if finish else listing


def _list_path(source: str, path: Path, options: SourceOptions) -> tuple[Listing, str]:
    if os.path.isdir(path):  # noqa: PTH112
        return list_folder(path, options), _name_from_folder(path)
    if os.path.isfile(path):  # noqa: PTH113
        return list_files([path], options), _name_from_file(path)
    files = expand(path)
    if files:
        return list_files(files, options), _name_from_folder(files[0].parent)
    remedy = _DATA_HELP if "/" in source else suggest(source, [*KNOWN, _SAMPLE], _DATA_HELP)
    raise InputError(f"no such data: {source} does not exist; {remedy}")


def _name_from_folder(path: Path) -> str:
    """Name data after its path; a bare `train` or `val` would not tell two data sets apart."""
    path = Path(os.path.normpath(path))
    if split_name(path.name):
        return f"{path.parent.name}-{path.name}"
    return path.name or "data"


def _name_from_file(file: Path) -> str:
    """Name data after its file's folder, adding the file's stem unless that is generic."""
    generic = file.stem.lower() in ("labels", "metadata", "data", "annotations", "manifest")
    return (
        _name_from_folder(file.parent)
        if generic
        else f"{_name_from_folder(file.parent)}-{file.stem}"
    )
