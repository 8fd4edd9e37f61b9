"""Choosing crop boxes and shifts for a batch."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from trunkhub.core.randomness import Draws
from trunkhub.data.augment.options import Augment

_ATTEMPTS = 10


def draw_boxes(
    sizes: NDArray[np.int64], augment: Augment, draws: Draws, aspect: ArrayLike = 1.0
) -> NDArray[np.int64]:
    """Draw (left, top, right, bottom) within each (width, height), as torchvision does.

    `aspect`, one or one for each image, is the width over the height of a box of ratio 1.
    """
    aspect = np.reshape(aspect, (-1, 1))
    if augment.crop == "padded":
        extent = np.clip(
            np.hstack([sizes[:, 1:] * aspect, sizes[:, :1] / aspect]).round(), 1, sizes
        )
        corner = (sizes - extent) // 2
        return np.hstack([corner, corner + extent]).astype(np.int64)
    full_width = sizes[:, :1]
    full_height = sizes[:, 1:]
    area = full_width * full_height * draws.uniform("area", *augment.scale, count=_ATTEMPTS)
    low, high = np.log(augment.ratio)
    ratio = aspect * np.exp(draws.uniform("ratio", low, high, count=_ATTEMPTS))
    tried = np.stack([np.sqrt(area * ratio), np.sqrt(area / ratio)], axis=-1).round()
    fits = (tried.min(axis=-1) > 0) & ((tried - sizes[:, None]).max(axis=-1) <= 0)
    first = tried[np.arange(len(sizes)), fits.argmax(axis=1)]
    corner = np.floor(draws.uniform("corner", count=2) * (sizes - first + 1))

    # Where no attempt fits: the largest centred box of an allowed shape.
    narrowest, widest = (aspect * each for each in augment.ratio)
    largest = np.hstack([full_height * widest, full_width / narrowest]).round()
    largest = np.clip(largest, 1, sizes)
    found = fits.any(axis=1, keepdims=True)
    extent = np.where(found, first, largest)
    corner = np.where(found, corner, (sizes - largest) // 2)
    return np.hstack([corner, corner + extent]).astype(np.int64)


def draw_shifts(padding: int, draws: Draws) -> NDArray[np.int64]:
    """Draw each padded crop's (left, top) within its padded image."""
    return draws.uniform("shift", 0, 2 * padding + 1, count=2).astype(np.int64)


def shift(batch: NDArray[np.uint8], corners: NDArray[np.int64], augment: Augment) -> None:
    """Pad each image of a batch, and cut it to its old size again at `corners`, in place."""
    height, width = batch.shape[1:3]
    rim = augment.padding
    border = cv2.BORDER_REFLECT_101 if augment.padding_mode == "reflect" else cv2.BORDER_CONSTANT
    for pixels, (left, top) in zip(batch, corners.tolist(), strict=True):
        padded = cv2.copyMakeBorder(pixels, rim, rim, rim, rim, border)
        pixels[...] = padded[top : top + height, left : left + width]
