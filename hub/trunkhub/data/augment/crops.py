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
        # This is the largest centred box of the given aspect. The random shift comes later.
        extent = np.hstack([sizes[:, 1:] * aspect, sizes[:, :1] / aspect]).round()
        extent = np.clip(extent, 1, sizes)
        corner = (sizes - extent) // 2
        return np.hstack([corner, corner + extent]).astype(np.int64)

    # RandomResizedCrop takes the first of ten random boxes that fits. Here all are drawn at once:
    # `attempts` has shape (N, 10, 2), with the width and the height last.
    full_width = sizes[:, :1]
    full_height = sizes[:, 1:]
    area = full_width * full_height * draws.uniform("area", *augment.scale, count=_ATTEMPTS)
    low, high = np.log(augment.ratio)
    ratio = aspect * np.exp(draws.uniform("ratio", low, high, count=_ATTEMPTS))
    attempts = np.stack([np.sqrt(area * ratio), np.sqrt(area / ratio)], axis=-1).round()
    fits = (attempts.min(axis=-1) > 0) & ((attempts - sizes[:, None]).max(axis=-1) <= 0)
    first_fit = attempts[np.arange(len(sizes)), fits.argmax(axis=1)]
    corner = np.floor(draws.uniform("corner", count=2) * (sizes - first_fit + 1))

    # Where no attempt fits: the largest centred box of an allowed shape.
    narrowest, widest = (aspect * each for each in augment.ratio)
    largest = np.hstack([full_height * widest, full_width / narrowest]).round()
    largest = np.clip(largest, 1, sizes)
    any_fits = fits.any(axis=1, keepdims=True)
    extent = np.where(any_fits, first_fit, largest)
    corner = np.where(any_fits, corner, (sizes - largest) // 2)
    return np.hstack([corner, corner + extent]).astype(np.int64)


def draw_shifts(padding: int, draws: Draws) -> NDArray[np.int64]:
    """Draw each padded crop's (left, top) within its padded image."""
    return draws.uniform("shift", 0, 2 * padding + 1, count=2).astype(np.int64)


def shift(batch: NDArray[np.uint8], corners: NDArray[np.int64], augment: Augment) -> None:
    """Pad each image of a batch, and cut it to its old size again at `corners`, in place."""
    height, width = batch.shape[1:3]
    padding = augment.padding
    border = cv2.BORDER_REFLECT_101 if augment.padding_mode == "reflect" else cv2.BORDER_CONSTANT
    for pixels, (left, top) in zip(batch, corners.tolist(), strict=True):
        padded = cv2.copyMakeBorder(pixels, padding, padding, padding, padding, border)
        pixels[...] = padded[top : top + height, left : left + width]
