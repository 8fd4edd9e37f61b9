"""The images that are about to enter a gallery, before any is decoded."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trunkhub.core.files import PathLike
from trunkhub.core.text import check_utf8
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.resolver import open_images


@dataclass(frozen=True)
class Photos:
    source: str
    """The DATA string that opens them."""
    images: ImageSet
    hashes: Sequence[bytes]
    """All zeros for a file that cannot be opened."""
    labels: Sequence[str | None]
    group_keys: Sequence[bytes | None]
    """Equal for the images that the source puts in one group."""


def read_photos(data: PathLike | Dataset, split: str | None) -> Photos:
    if not isinstance(data, Dataset):
        check_utf8(os.fspath(data))
    dataset, images = open_images(data, split)
    check_utf8(dataset.spec)  # which holds the folders above the data too
    names = (*images.classes, None)  # the label -1 picks the last
    labels = [names[index] for index in images.labels.tolist()]
    hashes = [digest.ljust(16, b"\0") for digest in images.digests().tolist()]
    return Photos(dataset.spec, images, hashes, labels, _group_keys(images, hashes))


def _group_keys(images: ImageSet, hashes: Sequence[bytes]) -> list[bytes | None]:
    """Name each group after its first image, since group numbers mean nothing in another source."""
    groups = np.asarray(images.groups).tolist()
    first_hashes: dict[int, bytes] = {}
    for group, digest in zip(groups, hashes, strict=True):
        if group >= 0 and any(digest):
            first_hashes.setdefault(group, digest)
    return [first_hashes.get(group) for group in groups]
