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
_FORMS = "DATA is a folder, manifest or shards, a known data set's name, hf:owner/name or sample"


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
    given = {"classes": classes, "domains": domains, "test_domain": test_domain}
    options = [(key, write_choice(value, key)) for key, value in given.items() if value is not None]
    if isinstance(data, Dataset) and not options:
        return data
    spec = _spec_of(data)
    return _open(replace(spec, options=(*spec.options, *options)))


def _open(spec: Spec, *, draw: bool = True) -> Dataset:
    seed, test_size = _split_options(spec)
    test_size *= draw
    listing, name, source = _read(spec)
    splits = spec.last("splits") or "stated"
    if splits not in ("stated", "sampled"):
        raise InputError(f"splits={splits} must be stated or sampled")
    if splits == "sampled":
        listing = without_splits(listing)
    elif not spec.last("folders"):
        listing = with_splits_of_paths(listing)
    listing = replace(listing, pixel_range=_pixel_range(spec) or listing.pixel_range)
    if name.lower() == "sample" and source not in (_SAMPLE, _BUNDLED_SAMPLE):
        name = "local-sample"  # or its card would give it the bundled sample's credit and terms
    dataset = assemble(listing, name, str(replace(spec, source=source)))
    del listing  # its columns of text are the larger part of a large source
    if spec.last("group") == "none":
        dataset = _without_groups(dataset)
    could_draw = set(dataset.splits) == {"train"}
    dataset = apply_filters(_completed(dataset, seed, test_size), spec)
    if dataset.class_sets and set(dataset.splits) == {"train"}:  # the base classes alone
        dataset = _completed(dataset, seed, test_size)
        could_draw = True
    for option in ("test_size", "split_seed"):
        if spec.last(option) and not could_draw:
            message = (
                f"::{option} cannot take effect, as the splits of {dataset.name} are given; "
                "drop it, or add ::splits=sampled to ignore them"
            )
            if not spec.last("test_domain"):  # there it concerns only the validation images
                raise InputError(message)
            log.warning("%s", message)
    for note in dataset.notes:
        log.info("%s: %s", dataset.name, note)
    return dataset


def open_queries(data: PathLike | Dataset, split: str | None) -> ImageSet:
    """Return images whose labels will not be read, and so need not be clear."""
    try:
        return open_images(data, split)[1]
    except UnclearDataError:
        spec = _spec_of(data)
        if split is not None or spec.last("classes"):
            raise
    return open_images(f"{spec}::label={NONE}", None)[1]


def open_images(data: PathLike | Dataset, split: str | None) -> tuple[Dataset, ImageSet]:
    """Return the data with one of its splits, or with all its images, for which none is sampled."""
    if split is not None:
        return (dataset := open_data(data)), dataset.split(split)
    if not isinstance(data, Dataset):
        data = _open(_spec_of(data), draw=False)
    return data, data.images


def bundled_sample() -> str:
    """Return the DATA string of the bundled images, whatever the working directory holds."""
    return _BUNDLED_SAMPLE if _has_own_sample() else _SAMPLE


def _has_own_sample() -> bool:
    folder = Path(_SAMPLE)
    return folder.is_dir() and not is_output_folder(folder) and bool(scan(folder).images)


def _spec_of(data: PathLike | Dataset) -> Spec:
    if isinstance(data, Dataset):
        return Spec.parse(data.spec)
    text = os.fspath(data)
    return Spec(text) if "::" in text and os.path.exists(text) else Spec.parse(text)  # noqa: PTH110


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
    """Make every image an object of its own, so that no repeated shots are looked for."""
    splits = {name: replace(part, groups_known=True) for name, part in dataset.splits.items()}
    return replace(dataset, images=replace(dataset.images, groups_known=True), splits=splits)


def _completed(dataset: Dataset, seed: int, test_size: float) -> Dataset:
    splits, notes = complete_splits(dataset.splits, seed=seed, test_size=test_size)
    return replace(dataset, splits=splits, notes=tuple(dict.fromkeys((*dataset.notes, *notes))))


def _read(spec: Spec) -> tuple[Listing, str, str]:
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
        raise InputError(f"the data path is empty; {_FORMS}")
    if source == _SAMPLE and _has_own_sample():
        choices = {"./sample": "reads that folder", _BUNDLED_SAMPLE: "reads the bundled images"}
        raise UnclearDataError("sample is both the bundled data and a folder here", choices)
    if source in (_SAMPLE, _BUNDLED_SAMPLE):
        return list_folder(Path(__file__).parent / _SAMPLE, options), _SAMPLE, source
    if source.startswith("hf:"):
        folder, name, pinned = fetch_hub(source)
        return list_folder(folder, options), name, pinned
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111
    if not os.path.exists(path) and (known := known_name(source)):  # noqa: PTH110
        folder, notes = fetch_known(known)
        listing = list_folder(folder, options)
        listing = replace(listing, notes=(*notes, *listing.notes))
        finish = KNOWN[known].finish
        return finish(listing) if finish else listing, known, known
    listing, name = _list_path(source, path, options)
    return listing, listing.name or name, str(path)


def _list_path(source: str, path: Path, options: SourceOptions) -> tuple[Listing, str]:
    if os.path.isdir(path):  # noqa: PTH112
        return list_folder(path, options), _name(path)
    if os.path.isfile(path):  # noqa: PTH113
        return list_files([path], options), _file_name(path)
    files = expand(path)
    if files:
        return list_files(files, options), _name(files[0].parent)
    remedy = _FORMS if "/" in source else suggest(source, [*KNOWN, _SAMPLE], _FORMS)
    raise InputError(f"no such data: {source} does not exist; {remedy}")


def _name(path: Path) -> str:
    """Name data after its path; a bare `train` or `val` would not tell two data sets apart."""
    path = Path(os.path.normpath(path))
    return f"{path.parent.name}-{path.name}" if split_name(path.name) else path.name or "data"


def _file_name(file: Path) -> str:
    """A file's stem, such as `labels`, seldom names a data set; its folder does."""
    generic = file.stem.lower() in ("labels", "metadata", "data", "annotations", "manifest")
    return _name(file.parent) if generic else f"{_name(file.parent)}-{file.stem}"
