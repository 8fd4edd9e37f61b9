"""Keeping a small-image set decoded in memory."""

import math
import mmap

import numpy as np

from trunkhub.data.augment.colour import Pixels
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError, decoding, open_image

SMALL_AREA = 200 * 200
"""Images of up to this many pixels are always decoded whole, and may be kept."""
_MOST_BYTES = 3 << 29  # 1.5 GiB
_PROBES = 32


class DecodedImages:
    """A cache of decoded images with one slot each, shared between forked workers."""

    def __init__(self, count: int, slot_bytes: int) -> None:
        self._layout = count, slot_bytes
        # Anonymous shared memory takes no room until it is written, and none in /dev/shm.
        memory = mmap.mmap(-1, count * (4 + slot_bytes))
        # It holds every image's (height, width), in 4 bytes, and then every image's pixels.
        self._shapes = np.ndarray((count, 2), np.uint16, memory)
        self._slots = np.ndarray((count, slot_bytes), np.uint8, memory, offset=4 * count)

    def __reduce__(self) -> tuple[type["DecodedImages"], tuple[int, int]]:
        return DecodedImages, self._layout

    @classmethod
    def sized_for(cls, images: ImageSet) -> "DecodedImages | None":
        """Return a cache for a set, or None if a sample shows that its images would not fit."""
        areas = []
        for index in range(0, len(images), math.ceil(len(images) / _PROBES)):
            try:
                with decoding(images.path(index)):
                    areas.append(math.prod(open_image(images.read(index)).size))
            except UnreadableImageError:
                continue

        small = [area for area in areas if area <= SMALL_AREA]
        if 2 * len(small) <= len(areas):
            return None
        slot_bytes = 3 * max(small)
        if slot_bytes * len(images) > _MOST_BYTES:
            return None
        return cls(len(images), slot_bytes)

    def get(self, index: int) -> Pixels | None:
        height, width = self._shapes[index].tolist()
        if not (height and width):
            return None
        return self._slots[index, : height * width * 3].reshape(height, width, 3)

    def put(self, index: int, pixels: Pixels) -> None:
        if pixels.size <= self._slots.shape[1]:
            self._slots[index, : pixels.size] = pixels.ravel()
            self._shapes[index] = pixels.shape[:2]  # last, as it tells others that the slot is full
