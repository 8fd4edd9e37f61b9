"""Choosing the images that calibrate an export and those that check it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.images import UnreadableImageError

CHECKED = 32
CHECKED_INT8 = 128  # quantisation errors vary far more from image to image
FEWEST_FOR_INT8 = 8


@dataclass(frozen=True)
class Samples:
    check: ImageSet
    calibration: ImageSet | None = None


def choose_samples(dataset: Dataset, calibration_size: int | None) -> Samples:
    """Sample the same images on every run. No image is in both parts, even under two names.

    Calibration reads the training split and the check the test split. Without those two, they
    share out all the images.
    """
    seen: set[bytes] = set()
    if calibration_size is None:
        check = _sample(dataset.splits.get("test", dataset.images), CHECKED, seen)
        if not len(check):
            raise InputError(f"none of the images in {dataset.name} can be read")
        return Samples(check)
    train = dataset.splits.get("train")
    test = dataset.splits.get("test")
    if train is None or test is None or min(len(train), len(test)) < FEWEST_FOR_INT8 // 2:
        train = test = dataset.images
    available = len(test) // 2 if train is test else len(test)
    check = _sample(test, min(CHECKED_INT8, available), seen)
    calibration = _sample(train, calibration_size, seen)
    if min(len(check), len(calibration)) < FEWEST_FOR_INT8 // 2:
        raise InputError(
            f"int8 needs at least {FEWEST_FOR_INT8} different images, half to calibrate and half "
            f"to check, and {dataset.name} has too few; give {as_option('data')} with a few hundred"
        )
    return Samples(check, calibration)


def _sample(images: ImageSet, count: int, seen: set[bytes]) -> ImageSet:
    rows = list(islice(_unseen_rows(images, seen), count))
    return images.subset(np.array(rows, np.int64))


def _unseen_rows(images: ImageSet, seen: set[bytes]) -> Iterator[int]:
    """Yield, in a fixed random order, the readable images whose pixels `seen` lacks so far."""
    for index in np.random.default_rng(0).permutation(len(images)).tolist():
        try:
            digest = hashlib.sha256(images.image(index).tobytes()).digest()
        except UnreadableImageError as error:
            log.warning("%s; skipped", error)
            continue
        if digest not in seen:
            seen.add(digest)
            yield index
