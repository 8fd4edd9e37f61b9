"""Turning a batch of indices into augmented views."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from trunkhub.data.augment.colour import Pixels
from trunkhub.data.augment.crops import draw_boxes
from trunkhub.data.augment.effects import apply_effects
from trunkhub.data.augment.memory import SMALL_AREA, DecodedImages
from trunkhub.data.augment.options import Augment
from trunkhub.data.augment.photos import Photo
from trunkhub.data.augment.resizing import BATCHED_SIDE, resize_box, resize_boxes
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError, as_shown, decoding, open_image
from trunkhub.data.randomness import Draws, random_seed
from trunkhub.errors import InputError

_STAND_INS = 100
_PIXELS_AT_ONCE = 1 << 24  # bounds the memory of images that are open but not yet cropped


@dataclass(frozen=True)
class ViewBatch:
    pixels: NDArray[np.uint8]
    """Shape (views, N, size, size, 3)."""
    indices: NDArray[np.int64]
    """The image in each place. Where one is unreadable, another of the set takes its place."""
    unreadable: dict[int, str]
    """The error message of each image that was skipped."""


class Views:
    """Augmented views of any images of a set: a pure function of (seed, epoch, view, image)."""

    def __init__(
        self, images: ImageSet, *, size: int, augment: Augment, count: int, seed: int
    ) -> None:
        if min(len(images), size, count) < 1:
            raise InputError("views need at least one image, and a size and count of at least 1")
        self._images, self._size, self._augment = images, size, augment
        self._count, self._seed = count, seed
        self._memory = DecodedImages.sized_for(images)

    def __call__(self, indices: ArrayLike, epoch: int) -> ViewBatch:
        cv2.setNumThreads(0)  # its pool gains nothing on single images, and can hang after a fork
        wanted = np.asarray(indices, np.int64)
        pixels = np.empty((self._count, len(wanted), self._size, self._size, 3), np.uint8)
        batch = ViewBatch(pixels, wanted.copy(), {})
        draws = [Draws(self._seed, epoch, view, wanted) for view in range(self._count)]
        places, attempt = list(range(len(wanted))), 0
        while places := self._fill(batch, places, draws):
            if (attempt := attempt + 1) > _STAND_INS:
                cause = batch.unreadable[int(wanted[places[0]])]
                raise UnreadableImageError(f"hardly any image can be read: {cause}")
            for place in places:
                other = random_seed("stand-in", self._seed, epoch, wanted[place], attempt)
                batch.indices[place] = other % len(self._images)
        for view in range(self._count):
            apply_effects(pixels[view], self._augment, view, draws[view])
        return batch

    def _fill(self, batch: ViewBatch, places: list[int], draws: list[Draws]) -> list[int]:
        """Crop the images for some places of a batch, and return the places where that failed."""
        opened: dict[int, Pixels | Photo] = {}
        area = 0
        for place, index in zip(places, batch.indices[places].tolist(), strict=True):
            try:
                source = opened[place] = self._open(index)
                area += source.shape[0] * source.shape[1]
            except UnreadableImageError as error:
                batch.unreadable[index] = str(error)
            if opened and (area > _PIXELS_AT_ONCE or place == places[-1]):
                self._crop(batch, opened, draws)
                opened, area = {}, 0
        failed = np.isin(batch.indices[places], list(batch.unreadable))
        return np.array(places, np.int64)[failed].tolist()

    def _open(self, index: int) -> Pixels | Photo:
        if self._memory is not None and (kept := self._memory.get(index)) is not None:
            return kept
        contents, name = self._images.read(index), self._images.path(index)
        with decoding(name):
            image = open_image(contents)
            if image.format in ("JPEG", "MPO") and image.width * image.height > SMALL_AREA:
                return Photo(contents, image, name)
            pixels = np.asarray(as_shown(image))
        if self._memory is not None:
            self._memory.put(index, pixels)
        return pixels

    def _crop(
        self, batch: ViewBatch, opened: dict[int, Pixels | Photo], draws: list[Draws]
    ) -> None:
        places, size, interpolation = (
            np.array(list(opened)),
            self._size,
            self._augment.interpolation,
        )
        sizes = np.array([source.shape[1::-1] for source in opened.values()])
        boxes = np.stack([draw_boxes(sizes, self._augment, each[places]) for each in draws])
        # An image's own shape picks its path, so its views do not depend on its batch.
        alike: dict[tuple[int, ...], dict[int, Pixels]] = {}
        for row, place in enumerate(places.tolist()):
            source = opened.pop(place)
            if isinstance(source, np.ndarray) and max(size, *source.shape) <= BATCHED_SIDE:
                alike.setdefault(source.shape, {})[row] = source
                continue
            own = boxes[:, row]
            try:
                source, own = (
                    source.decode(own, size) if isinstance(source, Photo) else (source, own)
                )
            except UnreadableImageError as error:
                batch.unreadable[int(batch.indices[place])] = str(error)
                continue
            for view, box in enumerate(own.tolist()):
                resize_box(source, box, batch.pixels[view, place], interpolation)
        for group in alike.values():
            rows, stack = list(group), np.array(list(group.values()))
            for view, pixels in enumerate(batch.pixels):
                pixels[places[rows]] = resize_boxes(stack, boxes[view, rows], size, interpolation)
