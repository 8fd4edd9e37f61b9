"""Turning a batch of indices into augmented views."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from trunkhub.core.errors import InputError
from trunkhub.core.randomness import Draws, random_seed
from trunkhub.core.sizes import Size, sides
from trunkhub.data.augment.colour import Pixels
from trunkhub.data.augment.crops import draw_boxes
from trunkhub.data.augment.effects import apply_effects
from trunkhub.data.augment.memory import SMALL_AREA, DecodedImages
from trunkhub.data.augment.options import Augment
from trunkhub.data.augment.photos import Photo
from trunkhub.data.augment.resizing import BATCHED_SIDE, resize_box, resize_boxes
from trunkhub.data.dataset import UNLABELLED, ImageSet
from trunkhub.data.images import UnreadableImageError, as_shown, decoding, open_image
from trunkhub.data.preprocessing import Preprocessing

_MAX_REPLACEMENTS = 100
_PIXELS_AT_ONCE = 1 << 24  # bounds the memory of images that are open but not yet cropped


@contextmanager
def _single_threaded_opencv() -> Iterator[None]:
    """Turn off OpenCV's thread pool, which gains nothing here and can hang after a fork."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


@dataclass(frozen=True)
class ViewBatch:
    """The augmented views of a batch of images, as `Views` returns them."""

    pixels: NDArray[np.uint8]
    """RGB pixels of shape (views, N, height, width, 3), not yet normalised."""
    indices: NDArray[np.int64]
    """The index of each image in the batch. An unreadable image is replaced by another."""
    unreadable: dict[int, str]
    """The error message of each replaced image, by its index."""


class Views:
    """Makes batches of augmented views of a set's images.

    A view depends only on the seed, the epoch, the view's number and the image, so it is the same
    in any batch, worker or rank.

    Args:
        images: The images to augment.
        size: The side of each view, or its height and width, in pixels.
        augment: The augmentation options.
        count: The number of views of each image.
        seed: The random seed.
        like: How the model will be shown images. With `squash` a crop has the image's shape,
            and with `border` it is taken from the padded image.
    """

    def __init__(
        self,
        images: ImageSet,
        *,
        size: Size,
        augment: Augment,
        count: int,
        seed: int,
        like: Preprocessing | None = None,
    ) -> None:
        if min(len(images), *sides(size), count) < 1:
            raise InputError("views need at least one image, and a size and count of at least 1")
        self._images = images
        self._size = sides(size)
        self._mode = like.crop_mode if like else "center"
        self._fill_colour = [round(255 * level) for level in like.mean] if like else []
        self._range = images.range_for(like)
        self._augment = augment
        self._count = count
        self._seed = seed
        self._memory = DecodedImages.sized_for(images)

    @_single_threaded_opencv()
    def __call__(self, indices: ArrayLike, epoch: int) -> ViewBatch:
        """Load and augment a batch.

        Args:
            indices: The images' positions in the set.
            epoch: The epoch number; each epoch gives different views.

        Returns:
            The views, and the index of the image that each shows.

        Raises:
            UnreadableImageError: If no readable replacement is found for an unreadable image.
        """
        wanted = np.asarray(indices, np.int64)
        pixels = np.empty((self._count, len(wanted), *self._size, 3), np.uint8)
        batch = ViewBatch(pixels, wanted.copy(), {})
        draws = [Draws(self._seed, epoch, view, wanted) for view in range(self._count)]

        # With `same_class`, only the first view is sure to show the image that was asked for.
        anchor_views = 1 if self._augment.same_class else self._count
        anchors = replace(batch, pixels=pixels[:anchor_views])
        self._fill_replacing_unreadable(anchors, wanted, draws[:anchor_views], epoch)

        if anchor_views < self._count:
            partner_draws = draws[anchor_views:]
            partner_indices = self._partners(batch.indices, partner_draws[0])
            partners = ViewBatch(pixels[anchor_views:], partner_indices, {})
            failed = self._fill(partners, list(range(len(wanted))), partner_draws)
            # Where the partner is unreadable, these views show the anchor image too.
            self._fill(replace(batch, pixels=partners.pixels), failed, partner_draws)

        for view in range(self._count):
            apply_effects(pixels[view], self._augment, view, draws[view])
        return batch

    def _fill_replacing_unreadable(
        self, batch: ViewBatch, wanted: NDArray[np.int64], draws: list[Draws], epoch: int
    ) -> None:
        """Crop every image of a batch, replacing an unreadable one with another at random."""
        failed = self._fill(batch, list(range(len(wanted))), draws)
        attempt = 0
        while failed:
            attempt += 1
            if attempt > _MAX_REPLACEMENTS:
                cause = batch.unreadable[int(wanted[failed[0]])]
                raise UnreadableImageError(f"hardly any image can be read: {cause}")
            for place in failed:
                other = random_seed("stand-in", self._seed, epoch, wanted[place], attempt)
                batch.indices[place] = other % len(self._images)
            failed = self._fill(batch, failed, draws)

    def _partners(self, indices: NDArray[np.int64], draws: Draws) -> NDArray[np.int64]:
        """Swap some images for another of their class. One without a class or classmates stays."""
        order, places, sorted_labels = self._by_class
        labels = self._images.labels[indices]
        start = np.searchsorted(sorted_labels, labels, "left")
        stop = np.searchsorted(sorted_labels, labels, "right")

        # Each class fills order[start:stop]. Going 1 to (size - 1) steps on within it, wrapping
        # around, reaches each classmate with equal chance and never the image itself.
        step = 1 + (draws.uniform("partner") * (stop - start - 1)).astype(np.int64)
        others = order[start + (places[indices] - start + step) % (stop - start)]
        swapped = draws.chance("same class", self._augment.same_class) & (labels != UNLABELLED)
        return np.where(swapped, others, indices)

    @cached_property
    def _by_class(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """The images sorted by label, the place of each in that order, and the sorted labels."""
        order = np.argsort(self._images.labels, kind="stable")
        return order, np.argsort(order), self._images.labels[order]

    def _fill(self, batch: ViewBatch, places: list[int], draws: list[Draws]) -> list[int]:
        """Crop the images for some places of a batch, and return the places where that failed."""
        opened: dict[int, Pixels | Photo] = {}
        area = 0
        for place, index in zip(places, batch.indices[places].tolist(), strict=True):
            try:
                source = self._open(index)
                opened[place] = source
                area += source.shape[0] * source.shape[1]
            except UnreadableImageError as error:
                batch.unreadable[index] = str(error)
            if opened and (area > _PIXELS_AT_ONCE or place == places[-1]):
                self._crop(batch, opened, draws)
                opened = {}
                area = 0
        failed = np.isin(batch.indices[places], list(batch.unreadable))
        return np.array(places, np.int64)[failed].tolist()

    def _open(self, index: int) -> Pixels | Photo:
        if self._memory is not None:
            cached = self._memory.get(index)
            if cached is not None:
                return cached

        contents = self._images.read(index)
        name = self._images.path(index)
        with decoding(name):
            image = open_image(contents)
            if self._mode == "border":
                image.draft(None, (2 * min(self._size),) * 2)
            elif image.format in ("JPEG", "MPO") and image.width * image.height > SMALL_AREA:
                return Photo(contents, image, name)
            pixels = np.asarray(as_shown(image, self._range))
        if self._mode == "border":
            pixels = self._bordered(pixels)
        if self._memory is not None:
            self._memory.put(index, pixels)
        return pixels

    def _bordered(self, pixels: Pixels) -> Pixels:
        """Pad an image to the shape of a view."""
        shape = np.array(pixels.shape[:2])
        padded_shape = (shape / self._size).max() * np.array(self._size)
        down, across = (padded_shape - shape).round().astype(int)
        borders = down // 2, down - down // 2, across // 2, across - across // 2
        padded = cv2.copyMakeBorder(pixels, *borders, cv2.BORDER_CONSTANT, value=self._fill_colour)
        return np.asarray(padded, np.uint8)

    def _crop(
        self, batch: ViewBatch, opened: dict[int, Pixels | Photo], draws: list[Draws]
    ) -> None:
        """Write the resized crops of `opened`, whose keys are places in the batch, and empty it."""
        places = np.array(list(opened))
        height, width = self._size
        size = max(height, width)
        interpolation = self._augment.interpolation
        sizes = np.array([source.shape[1::-1] for source in opened.values()])
        aspect = sizes[:, 0] / sizes[:, 1] if self._mode == "squash" else width / height
        # The boxes have shape (views, images, 4).
        boxes = np.stack([draw_boxes(sizes, self._augment, each[places], aspect) for each in draws])

        # Small images are resized together, and large ones one by one. An image's own shape decides
        # which, so its views do not depend on its batch.
        small_by_shape: dict[tuple[int, ...], dict[int, Pixels]] = {}
        for row, place in enumerate(places.tolist()):
            source = opened.pop(place)
            is_small = height == width and max(size, *source.shape) <= BATCHED_SIDE
            if isinstance(source, np.ndarray) and is_small:
                small_by_shape.setdefault(source.shape, {})[row] = source
                continue
            image_boxes = boxes[:, row]
            try:
                if isinstance(source, Photo):
                    source, image_boxes = source.decode(image_boxes, size)
            except UnreadableImageError as error:
                batch.unreadable[int(batch.indices[place])] = str(error)
                continue
            for view, box in enumerate(image_boxes.tolist()):
                resize_box(source, box, batch.pixels[view, place], interpolation)

        for group in small_by_shape.values():
            rows = list(group)
            stack = np.array(list(group.values()))
            for view, pixels in enumerate(batch.pixels):
                pixels[places[rows]] = resize_boxes(stack, boxes[view, rows], size, interpolation)
