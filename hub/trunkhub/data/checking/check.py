"""Reading every image of a data set, and reporting what would harm training or evaluation."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.cache import cache_path
from trunkhub.core.errors import InputError
from trunkhub.core.files import PathLike, make_folder, output_file, replacing_only
from trunkhub.core.sizes import Size, sides
from trunkhub.data.augment.options import Augment
from trunkhub.data.checking.copies import SIGNATURE, find_copies, signature
from trunkhub.data.checking.report import Copies, Copy, DataReport
from trunkhub.data.checking.sheet import draw_sheet, is_sheet
from trunkhub.data.dataset import Dataset, ImageSet, map_images
from trunkhub.data.grouping.groups import repeats_of, with_groups
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.listing import NO_SPLIT
from trunkhub.data.looks import preprocessing_warnings
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.data.resolver import open_data
from trunkhub.data.spec import Spec
from trunkhub.formats.versions import hash_of

_TWO_VIEWS = Augment(jitter=0.8, greyscale=0.2, blur=(1.0, 0.1), solarize=(0.0, 0.2))


def check_data(
    data: PathLike | Dataset,
    *,
    sheet: PathLike | None = None,
    augment: Augment | None = None,
    size: Size | None = None,
) -> DataReport:
    """Read every image, and report unreadable files, duplicates, label conflicts and leaks.

    It also counts the classes, lists the groups of images that show one object, and saves a
    contact sheet of augmented views. The data is never changed.

    Args:
        data: The data set: anything that `open_data` accepts.
        sheet: The PNG or JPEG file for the contact sheet. Default: a file in the cache.
        augment: The augmentation that the sheet shows. Default: that of Barlow Twins.
        size: The side of the sheet's views in pixels. Default: the images' own, up to 224.

    Returns:
        The report. Its `ok` says whether the data passed, and printing it gives a summary.
    """
    if size is not None and min(sides(size)) < 1:
        raise InputError(f"size must be at least 1 pixel, not {size}")
    guard = replacing_only("a contact sheet", is_sheet)
    chosen = None if sheet is None else output_file(sheet, ".png", ".jpg", ".jpeg", guard=guard)
    dataset = open_data(data)
    if chosen and chosen.resolve().is_relative_to(Path(Spec.parse(dataset.spec).source).resolve()):
        raise InputError(f"{chosen} would become an image of the data; name a place outside it")
    target = chosen or cache_path("sheets", f"{hash_of(dataset.spec)[:32]}.png")
    make_folder(target.parent)

    images = _grouped(dataset)
    splits = dataset.split_names()
    unreadable, copies = inspect_images(images)
    readable = np.setdiff1d(np.arange(len(images)), list(unreadable)).astype(np.int64)
    duplicates = [
        Copies(images=_describe(images, splits, members), identical=identical)
        for members, identical in copies
    ]
    if len(readable):
        draw_sheet(images.subset(readable), target, augment or _TWO_VIEWS, size)

    divided_groups = _divided(dataset.images, splits)
    return DataReport(
        name=dataset.name,
        images=len(images),
        splits={name: len(part) for name, part in dataset.splits.items()},
        classes=_class_counts(dataset),
        domains=_counts(images.domain_labels, images.domains),
        notes=dataset.notes,
        unreadable=tuple(unreadable.values()),
        duplicates=tuple(duplicates),
        conflicts=tuple(filter(_has_several_labels, duplicates)),
        leaks=tuple(filter(_spans_splits, duplicates)),
        groups=tuple(_describe(images, splits, members) for members in _group_members(images)),
        divided_groups=tuple(_describe(images, splits, members) for members in divided_groups),
        warnings=(
            *data_warnings(dataset),
            *_leak_warnings(images, splits),
            *preprocessing_warnings(images, _usual_input(size or 224)),
        ),
        sheet=target if len(readable) else None,
    )


def _has_several_labels(copies: Copies) -> bool:
    labels = {image.label for image in copies.images} - {None}
    return len(labels) > 1


def _spans_splits(copies: Copies) -> bool:
    splits = {image.split for image in copies.images} - {NO_SPLIT}
    return len(splits) > 1


def _class_counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Count the images by class, and then by split."""
    by_split = _split_counts(dataset)
    return {
        name: {split: counts[name] for split, counts in by_split.items()}
        for name in dataset.classes
    }


def _grouped(dataset: Dataset) -> ImageSet:
    """Return all images, with the very groups that a drawn split has respected."""
    parts = dataset.splits.values()
    if dataset.images.is_grouped or not (parts and all(part.is_grouped for part in parts)):
        return with_groups(dataset.images)
    groups = np.full(dataset.images.rows.max() + 1, -1)
    for part in parts:
        groups[part.rows] = part.groups
    return replace(dataset.images, groups=groups[dataset.images.rows], groups_known=True)


def _leak_warnings(images: ImageSet, splits: list[str]) -> Iterator[str]:
    split_of_image = np.array(splits)
    repeats = repeats_of(images, split_of_image == "train") & np.isin(
        split_of_image, ("val", "test")
    )
    if repeats.any():
        yield (
            f"{repeats.sum():,} held-out images are copies or repeated shots of training images, "
            f"such as {images.path(int(repeats.argmax()))}; no score counts them"
        )


def _group_members(images: ImageSet) -> list[list[int]]:
    """Return the indices of each group of two or more images, the largest group first."""
    members = defaultdict(list)
    for index in np.flatnonzero(images.groups >= 0).tolist():
        members[images.groups[index]].append(index)
    return sorted((each for each in members.values() if len(each) > 1), key=len, reverse=True)


def _usual_input(size: Size) -> Preprocessing:
    return Preprocessing(
        input_size=(3, *sides(size)),
        interpolation="bicubic",
        crop_pct=0.875,
        crop_mode="center",
        mean=(0, 0, 0),
        std=(1, 1, 1),
    )


def inspect_images(images: ImageSet) -> tuple[dict[int, str], list[tuple[NDArray[np.int64], bool]]]:
    """Return each unreadable image's error, and each set of copies with whether it is identical."""
    signatures = np.zeros(len(images), SIGNATURE)
    unreadable: dict[int, str] = {}
    for index, outcome in map_images(images, lambda at: signature(images.image(at)), "Checking"):
        if isinstance(outcome, UnreadableImageError):
            unreadable[index] = str(outcome)
        else:
            signatures[index - len(unreadable)] = outcome
    readable = np.setdiff1d(np.arange(len(images)), list(unreadable)).astype(np.int64)

    # The signatures of the readable images lie at the front, without gaps.
    copies = []
    for members in find_copies(signatures[: len(readable)]):
        identical = len(set(signatures["digest"][members])) == 1
        copies.append((readable[members], identical))
    return unreadable, copies


def _split_counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    return {name: _counts(part.labels, part.classes) for name, part in dataset.splits.items()}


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


def data_warnings(dataset: Dataset) -> Iterator[str]:
    counts = _split_counts(dataset)
    for split, images in dataset.splits.items():
        unlabelled = int((images.labels < 0).sum())
        if unlabelled:
            yield f"{unlabelled:,} {split} images have no label"
        absent = [name for name, count in counts[split].items() if not count]
        if absent and not dataset.class_sets:
            yield f"{len(absent):,} classes have no {split} image, such as {absent[0]!r}"

    unused = len(dataset.images) - sum(map(len, dataset.splits.values()))
    if unused:
        yield f"{unused:,} images belong to no split"

    spellings = defaultdict(list)
    for name in dataset.classes:
        plain = unicodedata.normalize("NFKC", name).casefold()  # which narrows wide digits too
        spellings[re.sub(r"[\s_-]", "", plain)].append(name)
    for names in spellings.values():
        if len(names) > 1:
            yield f"the classes {' and '.join(map(repr, names))} differ only in case or spacing"

    sizes = sorted(count for count in counts.get("train", {}).values() if count)
    if sizes and sizes[-1] >= 20 * sizes[0]:
        yield f"the classes are unbalanced: from {sizes[0]:,} to {sizes[-1]:,} train images"
