"""Reading every image of a data set, and reporting what would spoil training or its figures."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from trunkhub.data.augment.options import Augment
from trunkhub.data.checking.copies import SIGNATURE, find_copies, signature
from trunkhub.data.checking.report import Copies, Copy, DataReport
from trunkhub.data.checking.sheet import draw_sheet
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.listing import NO_SPLIT
from trunkhub.data.resolver import open_data
from trunkhub.data.sweep import sweep
from trunkhub.errors import InputError
from trunkhub.files import PathLike, cache_dir, make_folder, output_file

_TWO_VIEWS = Augment(jitter=0.8, greyscale=0.2, blur=(1.0, 0.1), solarize=(0.0, 0.2))


def check_data(
    data: PathLike | Dataset,
    *,
    sheet: PathLike | None = None,
    augment: Augment | None = None,
    size: int | None = None,
) -> DataReport:
    """Count classes; find unreadable files, duplicates, conflicting labels and leaks.

    A contact sheet of views of `size` pixels, made by `augment` (Barlow Twins' unless given), is
    drawn to `sheet`, or else into the cache. The data itself is never changed.
    """
    if size is not None and size < 1:
        raise InputError(f"size must be at least 1 pixel, not {size}")
    chosen = None if sheet is None else output_file(sheet, ".png", ".jpg", ".jpeg")
    dataset = open_data(data)
    target = chosen or cache_dir() / "sheets" / (
        re.sub(r"[^\w.-]", "_", dataset.name)[:99] + ".png"
    )
    make_folder(target.parent)
    images, splits = dataset.images, dataset.split_names()
    signatures, unreadable = _read_all(images)
    readable = np.setdiff1d(np.arange(len(images)), list(unreadable)).astype(np.int64)
    duplicates = [
        Copies(
            images=_describe(images, splits, readable[members]),
            identical=len(set(signatures["digest"][members])) == 1,
        )
        for members in find_copies(signatures)
    ]
    if len(readable):
        draw_sheet(images.subset(readable), target, augment or _TWO_VIEWS, size)
    counts = {name: _counts(part.labels, part.classes) for name, part in dataset.splits.items()}
    return DataReport(
        name=dataset.name,
        images=len(images),
        splits={name: len(part) for name, part in dataset.splits.items()},
        classes={k: {split: each[k] for split, each in counts.items()} for k in dataset.classes},
        domains=_counts(images.domain_labels, images.domains),
        notes=dataset.notes,
        unreadable=tuple(unreadable.values()),
        duplicates=tuple(duplicates),
        conflicts=tuple(c for c in duplicates if len({i.label for i in c.images} - {None}) > 1),
        leaks=tuple(c for c in duplicates if len({i.split for i in c.images} - {NO_SPLIT}) > 1),
        divided_groups=tuple(_describe(images, splits, at) for at in _divided(images, splits)),
        warnings=tuple(_warnings(dataset, counts)),
        sheet=target if len(readable) else None,
    )


def _read_all(images: ImageSet) -> tuple[NDArray[np.void], dict[int, str]]:
    """Return the signatures of the readable images, and the errors of the others by index."""
    signatures, unreadable = np.zeros(len(images), SIGNATURE), dict[int, str]()
    for index, found in sweep(images, lambda at: signature(images.image(at)), "Checking"):
        if isinstance(found, UnreadableImageError):
            unreadable[index] = str(found)
        else:
            signatures[index - len(unreadable)] = found
    return signatures[: len(images) - len(unreadable)], unreadable


def _counts(labels: NDArray[np.int64], names: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(labels[labels >= 0], minlength=len(names))
    return dict(zip(names, counts.tolist(), strict=True))


def _describe(images: ImageSet, splits: list[str], indices: Iterable[int]) -> tuple[Copy, ...]:
    return tuple(
        Copy(
            path=images.path(index),
            label=images.classes[images.labels[index]] if images.labels[index] >= 0 else None,
            split=splits[index],
        )
        for index in indices
    )


def _divided(images: ImageSet, splits: list[str]) -> list[list[int]]:
    """For each group in several splits, return the index of its first image in each."""
    firsts: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for index, group in enumerate(images.groups.tolist()):
        if group >= 0 and splits[index] != NO_SPLIT:
            firsts[group].setdefault(splits[index], index)
    return [list(places.values()) for places in firsts.values() if len(places) > 1]


def _warnings(dataset: Dataset, counts: dict[str, dict[str, int]]) -> Iterator[str]:
    for split, images in dataset.splits.items():
        if unlabelled := int((images.labels < 0).sum()):
            yield f"{unlabelled:,} {split} images have no label"
        absent = [name for name, count in counts[split].items() if not count]
        if absent and not dataset.class_sets:
            yield f"{len(absent):,} classes have no {split} image, such as {absent[0]!r}"
    if unused := len(dataset.images) - sum(map(len, dataset.splits.values())):
        yield f"{unused:,} images belong to no split"
    spellings = defaultdict(list)
    for name in dataset.classes:
        spellings[re.sub(r"[\s_-]", "", name.casefold())].append(name)
    for names in spellings.values():
        if len(names) > 1:
            yield f"the classes {' and '.join(map(repr, names))} differ only in case or spacing"
    sizes = sorted(count for count in counts.get("train", {}).values() if count)
    if sizes and sizes[-1] >= 20 * sizes[0]:
        yield f"the classes are unbalanced: from {sizes[0]:,} to {sizes[-1]:,} train images"
