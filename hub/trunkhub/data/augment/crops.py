"""Choosing crop boxes for a batch, and cutting them out."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.augment.options import Augment
from trunkhub.data.randomness import Draws

_ATTEMPTS = 10


def draw_boxes(sizes: NDArray[np.int64], augment: Augment, draws: Draws) -> NDArray[np.int64]:
    """Draw (left, top, right, bottom) within each (width, height), as torchvision does."""
    full_width, full_height = sizes[:, :1], sizes[:, 1:]
    area = full_width * full_height * draws.uniform("area", *augment.scale, count=_ATTEMPTS)
    low, high = np.log(augment.ratio)
    ratio = np.exp(draws.uniform("ratio", low, high, count=_ATTEMPTS))
    tried = np.stack([np.sqrt(area * ratio), np.sqrt(area / ratio)], axis=-1).round()
    fits = ((tried > 0) & (tried <= sizes[:, None])).all(axis=-1)
    first = tried[np.arange(len(sizes)), fits.argmax(axis=1)]
    corner = np.floor(draws.uniform("corner", count=2) * (sizes - first + 1))

    # Where no attempt fits: the largest centred box of an allowed shape.
    widest = np.hstack([full_height * augment.ratio[1], full_width / augment.ratio[0]]).round()
    largest = np.clip(widest, 1, sizes)
    found = fits.any(axis=1, keepdims=True)
    extent = np.where(found, first, largest)
    corner = np.where(found, corner, (sizes - largest) // 2)
    return np.hstack([corner, corner + extent]).astype(np.int64)


def resized_crop(image: Image.Image, box: list[int], size: int) -> NDArray[np.uint8]:
    left, top, right, bottom = box
    crop = image.crop((left, top, right, bottom))
    return np.asarray(crop.resize((size, size), Image.Resampling.BICUBIC))


def padded_crop(image: Image.Image, shift: list[int], size: int) -> NDArray[np.uint8]:
    """Resize the centre square to `size`, then shift it by (x, y) and mirror what is missing."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = resized_crop(image, [left, top, left + side, top + side], size)
    x, y = shift
    rim = max(abs(x), abs(y))
    padded = np.pad(square, ((rim, rim), (rim, rim), (0, 0)), "reflect")
    return padded[rim + y : rim + y + size, rim + x : rim + x + size]
