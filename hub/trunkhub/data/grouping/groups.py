"""The one grouping that splits, folds, intervals and thresholds all respect."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.cache import cache_location, optional_write
from trunkhub.core.console import log
from trunkhub.core.files import atomic_write
from trunkhub.data.dataset import ImageSet
from trunkhub.data.grouping.links import Links, equal_pairs, join_links
from trunkhub.data.grouping.names import name_links
from trunkhub.data.grouping.pixels import pixel_links

MOST_COMPARED = 250_000
"""In a larger set, groups rest on the files' bytes and names alone."""

_FORMAT = 1


def with_groups(images: ImageSet, *more_links: Links) -> ImageSet:
    """Return the images with their groups: the source's own, or else those that can be found.

    Args:
        images: Any images. Those that are grouped already are returned as they are.
        *more_links: Further evidence, such as a backbone's, as pairs of indices into `images`.
    """
    if images.is_grouped or not len(images):
        return images
    groups = _cached_groups(images)
    grouped = np.flatnonzero(groups >= 0)
    groups = join_links(len(images), equal_pairs(groups[grouped], grouped), *more_links)
    return replace(images, groups=groups, groups_known=True)


def object_numbers(images: ImageSet) -> NDArray[np.int64]:
    """Number the objects from 0: each group is one, and so is each image outside a group."""
    alone = -1 - np.arange(len(images))
    return np.unique(np.where(images.groups >= 0, images.groups, alone), return_inverse=True)[1]


def repeats_of(images: ImageSet, seen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the other images that are copies of the `seen` ones, or share a group with one."""
    digests = images.digests()
    is_copy = (digests != b"") & np.isin(digests, digests[seen])
    in_seen_group = (images.groups >= 0) & np.isin(images.groups, images.groups[seen])
    return ~seen & (is_copy | in_seen_group)


def _cached_groups(images: ImageSet) -> NDArray[np.int64]:
    if len(images) > MOST_COMPARED:
        message = "With over %s images, only their bytes and names are compared to find repeats"
        log.info(message, f"{MOST_COMPARED:,}")
        return join_links(len(images), _copy_links(images), name_links(images))
    path = cache_location("groups", f"v{_FORMAT}", f"{images.fingerprint[:32]}.npy")
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    groups = join_links(len(images), _copy_links(images), name_links(images), pixel_links(images))
    with optional_write(), atomic_write(path) as tmp:
        np.save(tmp, groups)
    return groups


def _copy_links(images: ImageSet) -> Links:
    digests = images.digests()
    readable = np.flatnonzero(digests != b"")
    return equal_pairs(digests[readable], readable)
