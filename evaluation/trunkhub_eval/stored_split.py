"""Scoring a fitted model on the very images that `fit` held out for it."""

from dataclasses import replace

import numpy as np

from trunkhub import Dataset, ImageSet
from trunkhub.data.dataset import concatenate
from trunkhub.data.splits import is_sampled
from trunkhub.formats.split import FAULTY, REPEAT, StoredSplit


def with_stored_split(dataset: Dataset, stored: StoredSplit | None) -> Dataset:
    """Give the data the split and groups that `fit` stored, if it is the data that `fit` had.

    An image's side is the name of its split, or the reason why `fit` left it out. It is empty for
    an image that `fit` did not have.
    """
    if stored is None or not dataset.splits:
        return dataset
    images = concatenate(*dataset.splits.values())
    source_sides = np.repeat(list(dataset.splits), [len(part) for part in dataset.splits.values()])
    sides, groups = stored.look_up(images.digests())
    is_new = sides == ""
    if not _is_the_same_data(sides, stored):
        return dataset

    notes = list(dataset.notes)
    if is_sampled(dataset, "test"):
        # Photos added to a known class go to training, so that the test split stays the same.
        # A whole new class keeps the split that was sampled for it.
        is_added = is_new & np.isin(images.labels, images.labels[~is_new])
        sides = np.select([is_added, is_new], ["train", source_sides], sides)
        if is_added.any():
            notes.append(f"Not scored, as they were added after the fit: {is_added.sum()} images.")
    else:
        is_training_copy = (sides == "train") & (source_sides != "train")
        sides = np.where(is_training_copy | np.isin(sides, (FAULTY, REPEAT)), REPEAT, source_sides)
    left_out = np.count_nonzero(np.isin(sides, (FAULTY, REPEAT)))
    if left_out:
        notes.append(f"Left out by the fit as faulty, or as repeats: {left_out} images.")
    if not is_new.any():
        images = replace(images, groups=groups, groups_known=True)

    splits = {name: _in_source_order(images.subset(sides == name)) for name in dataset.splits}
    splits = {name: part for name, part in splits.items() if len(part)}
    return replace(dataset, splits=splits, notes=tuple(notes))


def _is_the_same_data(sides: np.ndarray, stored: StoredSplit) -> bool:
    """Photos may be added or classes filtered, but a few old ones in a new batch do not count."""
    tested = np.count_nonzero(sides == "test")
    is_mostly_stored = 2 * np.count_nonzero(sides) >= len(sides)
    has_most_of_the_test = 2 * tested >= np.count_nonzero(stored.sides == "test")
    return bool(tested and (is_mostly_stored or has_most_of_the_test))


def _in_source_order(images: ImageSet) -> ImageSet:
    return images.subset(np.argsort(images.rows))
