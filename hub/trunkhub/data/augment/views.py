"""Turning a batch of decoded images into one augmented view of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.augment import colour
from trunkhub.data.augment.crops import draw_boxes, padded_crop, resized_crop
from trunkhub.data.augment.options import Augment
from trunkhub.data.dataset import ImageSet
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.randomness import Draws


@dataclass(frozen=True)
class ViewBatch:
    pixels: NDArray[np.uint8]
    """Shape (views, N, size, size, 3)."""
    indices: NDArray[np.int64]
    """The image in each place. Where one is unreadable, another of the set takes its place."""
    unreadable: dict[int, str]
    """The error message of each image that was skipped."""


class Views:
    """Augmented views of any images of a set: a pure function of (seed, epoch, image)."""

    def __init__(
        self, images: ImageSet, *, size: int, augment: Augment, count: int, seed: int
    ) -> None:
        self._images, self._size, self._augment = images, size, augment
        self._count, self._seed = count, seed

    def __call__(self, indices: NDArray[np.int64], epoch: int) -> ViewBatch:
        decoded, used, unreadable = [], [], {}
        for wanted in indices.tolist():
            for offset in range(len(self._images)):
                index = (wanted + offset) % len(self._images)
                try:
                    decoded.append(self._images.image(index))
                except UnreadableImageError as error:
                    unreadable[index] = str(error)
                else:
                    used.append(index)
                    break
            else:
                raise UnreadableImageError(f"no image can be read: {unreadable[wanted]}")
        views = [
            make_view(
                decoded, self._size, self._augment, view, Draws(self._seed, epoch, view, indices)
            )
            for view in range(self._count)
        ]
        return ViewBatch(np.stack(views), np.array(used), unreadable)


def make_view(
    images: Sequence[Image.Image], size: int, augment: Augment, view: int, draws: Draws
) -> NDArray[np.uint8]:
    """Return view number `view` of each image, as uint8 of shape (N, size, size, 3)."""
    if augment.crop == "resized":
        boxes = draw_boxes(np.array([image.size for image in images]), augment, draws)
        crop, places = resized_crop, boxes
    else:
        shifts = draws.uniform("shift", -augment.padding, augment.padding + 1, count=2)
        crop, places = padded_crop, np.floor(shifts).astype(np.int64)
    batch = np.stack([crop(im, at, size) for im, at in zip(images, places.tolist(), strict=True)])
    flipped = draws.chance("flip", augment.flip)
    batch[flipped] = batch[flipped, :, ::-1]
    _jitter(batch, augment, draws)
    for row in np.flatnonzero(draws.chance("greyscale", augment.greyscale)):
        colour.greyscale(batch[row])
    sigmas = draws.uniform("sigma", *augment.blur_sigma)
    for row in np.flatnonzero(draws.chance("blur", augment.blur[view % 2])):
        colour.blur(batch[row], sigmas[row])
    for row in np.flatnonzero(draws.chance("solarize", augment.solarize[view % 2])):
        colour.solarize(batch[row])
    return batch


def _jitter(batch: NDArray[np.uint8], augment: Augment, draws: Draws) -> None:
    changes = [
        (change, draws.uniform(change.__name__, low, high).tolist())
        for change, low, high in (
            (colour.brightness, max(0, 1 - augment.brightness), 1 + augment.brightness),
            (colour.contrast, max(0, 1 - augment.contrast), 1 + augment.contrast),
            (colour.saturation, max(0, 1 - augment.saturation), 1 + augment.saturation),
            (colour.hue, -augment.hue, augment.hue),
        )
        if low < high
    ]
    orders = draws.uniform("order", count=4)[:, : len(changes)].argsort(axis=1).tolist()
    for row in np.flatnonzero(draws.chance("jitter", augment.jitter)).tolist():
        for index in orders[row]:
            change, amounts = changes[index]
            change(batch[row], amounts[row])
