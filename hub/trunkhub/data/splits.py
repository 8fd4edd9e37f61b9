"""Giving a data set the splits that its source lacks."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from trunkhub.data.dataset import UNLABELLED, ImageSet

HELD_OUT_SHARE = 0.2


def hold_out(images: ImageSet, purpose: str) -> NDArray[np.bool_]:
    """Mark a fifth of each class: at least one image, but never its only one.

    Images are ranked by a hash of `purpose` and their path. So training and evaluation agree on
    the choice whatever their seeds, and adding or removing a class leaves the others as they were.
    """
    ranks = np.fromiter(
        (_hash(f"{purpose}\0{images.path(index)}") for index in range(len(images))), np.uint64
    )
    order = np.lexsort((ranks, images.labels))
    labels, starts, counts = np.unique(images.labels[order], return_index=True, return_counts=True)
    held = np.zeros(len(images), bool)
    for label, start, count in zip(labels, starts, counts, strict=True):
        if label != UNLABELLED and count > 1:
            held[order[start : start + max(1, round(count * HELD_OUT_SHARE))]] = True
    return held


def complete_splits(given: dict[str, ImageSet]) -> tuple[dict[str, ImageSet], tuple[str, ...]]:
    """Make sure of a labelled `test` split, and return the splits with notes on what was done."""
    splits, notes = dict(given), []
    if "train" not in splits or not _has_labels(splits["train"]):
        return splits, ()
    for name in ("val", "test"):
        if name in splits and not _has_labels(splits[name]):
            del splits[name]
            notes.append(f"The source's {name} images have no labels and are not scored.")
    if "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")
        notes.append("The validation split serves as the test split.")
    elif "test" not in splits and (held := hold_out(splits["train"], "test")).any():
        splits["test"], splits["train"] = (splits["train"].subset(mask) for mask in (held, ~held))
        notes.append(f"{HELD_OUT_SHARE:.0%} of each class is held out as the test split.")
    return splits, tuple(notes)


def _has_labels(images: ImageSet) -> bool:
    return bool((images.labels != UNLABELLED).any())


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
