"""The one reading of a DATA argument."""

import os
from dataclasses import replace

from trunkhub.console import log
from trunkhub.data.assembly import assemble
from trunkhub.data.dataset import Dataset
from trunkhub.data.narrowing import narrow
from trunkhub.data.sources.locate import locate
from trunkhub.data.spec import Choice, Spec, write_choice
from trunkhub.data.splits import HELD_OUT_SHARE, complete_splits
from trunkhub.errors import InputError
from trunkhub.files import PathLike


def open_data(
    data: PathLike | Dataset,
    *,
    classes: Choice | None = None,
    domains: Choice | None = None,
    test_domain: str | None = None,
) -> Dataset:
    """Open labelled images: a path, a known data set's name, `hf:owner/name` or `sample`.

    `classes` and `domains` keep only some, by name or index. `test_domain` makes all of one domain
    the test split. A string takes the same options as a suffix: `pacs::test_domain=sketch`.
    No image is decoded here.
    """
    given = {"classes": classes, "domains": domains, "test_domain": test_domain}
    options = [(key, write_choice(value, key)) for key, value in given.items() if value is not None]
    if isinstance(data, Dataset) and not options:
        return data
    spec = _spec_of(data)
    spec = replace(spec, options=(*spec.options, *options))
    seed, share = _split_options(spec)
    listing, name, source = locate(spec.source, spec.last("label"), spec.last("folders"))
    if name.lower() == "sample" and source != "sample":
        name = "local-sample"  # or its card would give it the bundled sample's credit and terms
    dataset = assemble(listing, name, str(replace(spec, source=source)))
    del listing  # its columns of text are the larger part of a large source
    dataset = narrow(_completed(dataset, seed, share), spec)
    if dataset.class_sets and set(dataset.splits) == {"train"}:  # the base classes alone
        dataset = _completed(dataset, seed, share)
    for note in dataset.notes:
        log.info("%s: %s", dataset.name, note)
    return dataset


def _spec_of(data: PathLike | Dataset) -> Spec:
    if isinstance(data, Dataset):
        return Spec.parse(data.spec)
    text = os.fspath(data)
    return Spec(text) if "::" in text and os.path.exists(text) else Spec.parse(text)  # noqa: PTH110


def _split_options(spec: Spec) -> tuple[int, float]:
    seed, share = spec.last("split_seed") or "0", spec.last("test_share") or str(HELD_OUT_SHARE)
    if not (seed.isascii() and seed.isdigit()):
        raise InputError(f"split_seed={seed} must be a whole number, such as 1")
    try:
        if 0 <= float(share) < 1:
            return int(seed), float(share)
    except ValueError:
        pass
    raise InputError(f"test_share={share} must be a number between 0 and 1, such as 0.1")


def _completed(dataset: Dataset, seed: int, share: float) -> Dataset:
    splits, notes = complete_splits(dataset.splits, seed=seed, share=share)
    return replace(dataset, splits=splits, notes=tuple(dict.fromkeys((*dataset.notes, *notes))))
