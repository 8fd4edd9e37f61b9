"""timm's RandAugment on arrays. timm draws the chances and amounts; OpenCV does the slow work."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from trunkhub.core.randomness import Draws
from trunkhub.data.augment import colour
from trunkhub.data.augment.colour import Pixels
from trunkhub.data.augment.resizing import BATCHED_SIDE

IMAGENET_MEAN = (124, 116, 104)
_FILTERS = {Image.Resampling.BICUBIC: cv2.INTER_CUBIC, Image.Resampling.BILINEAR: cv2.INTER_LINEAR}
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13  # Pillow's


def randaugment(batch: Pixels, policy: str, interpolation: str, draws: Draws) -> None:
    """Apply a policy to each image of (N, H, W, 3), in place."""
    from timm.data.auto_augment import rand_augment_transform

    settings = {
        "translate_const": int(0.45 * batch.shape[1]),
        "img_mean": IMAGENET_MEAN,
        "interpolation": Image.Resampling[interpolation.upper()],
    }
    transform = rand_augment_transform(policy, settings)
    # Pillow is fast enough for small views, of which OpenCV's softer edges would be a large part.
    faster = OPERATIONS if max(batch.shape[1:3]) > BATCHED_SIDE else {}
    for op in transform.ops:
        replacement = faster.get(op.name.removesuffix("Increasing"))
        op.aug_fn = replacement or partial(_by_pillow, op.aug_fn)

    picks = draws.uniform("operations", 0, len(transform.ops), count=transform.num_layers)
    operations = picks.astype(np.int64).reshape(len(batch), -1).tolist()
    # timm's operations draw from Python's global generator, which is lent to them and put back.
    state = random.getstate()
    try:
        for pixels, chosen, seed in zip(batch, operations, draws.seeds("policy"), strict=True):
            random.seed(seed)
            for index in chosen:
                transform.ops[index](pixels)
    finally:
        random.setstate(state)


def _by_pillow(change: Callable[..., Any], pixels: Pixels, *amounts: float, **style: Any) -> None:
    pixels[...] = change(Image.fromarray(pixels), *amounts, **style)


def _warp(
    pixels: Pixels, matrix: ArrayLike, *, fillcolor: tuple[int, ...], resample: Image.Resampling
) -> None:
    """`matrix` takes the output's coordinates to the input's. As in Pillow, 0 is an outer edge."""
    centred = np.array(matrix, np.float64).reshape(2, 3)
    # OpenCV puts 0 at a pixel's centre, so x -> A x + t becomes x -> A (x + 1/2) + t - 1/2.
    centred[:, 2] += (centred[:, :2].sum(axis=1) - 1) / 2
    flags = _FILTERS[resample] | cv2.WARP_INVERSE_MAP
    size = pixels.shape[1::-1]
    cv2.warpAffine(pixels.copy(), centred, size, pixels, flags, cv2.BORDER_CONSTANT, fillcolor)


def _rotate(pixels: Pixels, degrees: float, /, **style: Any) -> None:
    centre = pixels.shape[1] / 2, pixels.shape[0] / 2
    _warp(pixels, cv2.getRotationMatrix2D(centre, -degrees, 1), **style)


def _sharpness(pixels: Pixels, factor: float, /, **_: Any) -> None:
    kernel = (1 - factor) * _SMOOTH
    kernel[1, 1] += factor
    pixels[1:-1, 1:-1] = cv2.filter2D(pixels, -1, kernel)[1:-1, 1:-1]  # Pillow leaves the rim


OPERATIONS: dict[str, Callable[..., None]] = {
    "Rotate": _rotate,
    "ShearX": lambda p, by, **style: _warp(p, (1, by, 0, 0, 1, 0), **style),
    "ShearY": lambda p, by, **style: _warp(p, (1, 0, 0, by, 1, 0), **style),
    "TranslateXRel": lambda p, by, **style: _warp(p, (1, 0, by * p.shape[1], 0, 1, 0), **style),
    "TranslateYRel": lambda p, by, **style: _warp(p, (1, 0, 0, 0, 1, by * p.shape[0]), **style),
    "Sharpness": _sharpness,
    "Color": lambda p, factor, **_: colour.saturation(p, factor),
    "Contrast": lambda p, factor, **_: colour.contrast(p, factor),
    "Brightness": lambda p, factor, **_: colour.brightness(p, factor),
}
"""OpenCV's replacements for timm's operations of these names."""
