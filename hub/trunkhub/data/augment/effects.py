"""Everything that happens to a view after its crop, in place on a uint8 batch (N, S, S, 3)."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from trunkhub.core.randomness import Draws
from trunkhub.core.sizes import Size, sides
from trunkhub.data.augment import colour
from trunkhub.data.augment.colour import Pixels
from trunkhub.data.augment.crops import draw_shifts, shift
from trunkhub.data.augment.options import Augment
from trunkhub.data.augment.randaugment import IMAGENET_MEAN, randaugment

_IMAGENET_STD = (58, 57, 57)
_ERASE_ATTEMPTS = 10


def apply_effects(batch: Pixels, augment: Augment, view: int, draws: Draws) -> None:
    if augment.crop == "padded" and augment.padding:
        shift(batch, draw_shifts(augment.padding, draws), augment)
    for row in draws.rows("flip", augment.flip):
        pixels = batch[row]
        cv2.flip(pixels, 1, pixels)

    if augment.randaugment:
        randaugment(batch, augment.randaugment, augment.interpolation, draws)
    if augment.jitter:
        _jitter(batch, augment, draws)
    for row in draws.rows("greyscale", augment.greyscale):
        colour.greyscale(batch[row])

    sigmas = draws.uniform("sigma", *augment.blur_sigma).tolist()
    for row in draws.rows("blur", augment.blur[view % 2]):
        colour.blur(batch[row], sigmas[row])
    for row in draws.rows("solarize", augment.solarize[view % 2]):
        colour.solarize(batch[row])
    if augment.erase:
        _erase(batch, augment.erase, draws)


def _jitter(batch: Pixels, augment: Augment, draws: Draws) -> None:
    ranges: dict[str, tuple[Callable[[Pixels, float], None], float, float]] = {
        "brightness": (colour.brightness, max(0, 1 - augment.brightness), 1 + augment.brightness),
        "contrast": (colour.contrast, max(0, 1 - augment.contrast), 1 + augment.contrast),
        "saturation": (colour.saturation, max(0, 1 - augment.saturation), 1 + augment.saturation),
        "hue": (colour.hue, -augment.hue, augment.hue),
    }
    changes = [
        (change, draws.uniform(name, low, high).tolist())
        for name, (change, low, high) in ranges.items()
        if low < high
    ]

    # Sorting random numbers gives each image its own order of the changes.
    orders = draws.uniform("order", count=4)[:, : len(changes)].argsort(axis=1).tolist()
    for row in draws.rows("jitter", augment.jitter):
        pixels = batch[row]
        for index in orders[row]:
            change, amounts = changes[index]
            change(pixels, amounts[row])


def draw_erasures(size: Size, draws: Draws) -> NDArray[np.int64]:
    """Draw (left, top, width, height) as timm does; all zero where no attempt fits."""
    image_size = np.array(sides(size)[::-1])
    area = image_size.prod() * draws.uniform("erased area", 0.02, 1 / 3, count=_ERASE_ATTEMPTS)
    ratio = np.exp(draws.uniform("erased ratio", np.log(0.3), -np.log(0.3), count=_ERASE_ATTEMPTS))
    attempts = np.sqrt(np.stack([area / ratio, area * ratio], axis=-1)).round()
    fits = (attempts < image_size).all(axis=-1)
    first_fit = attempts[np.arange(len(draws)), fits.argmax(axis=1)]
    extent = np.where(fits.any(axis=1, keepdims=True), first_fit, 0)
    corner = draws.uniform("erased corner", count=2) * (image_size - extent + 1)
    return np.hstack([corner, extent]).astype(np.int64)


def _erase(batch: Pixels, chance: float, draws: Draws) -> None:
    boxes = draw_erasures((batch.shape[1], batch.shape[2]), draws).tolist()
    seeds = draws.seeds("noise")
    for row in draws.rows("erase", chance):
        left, top, width, height = boxes[row]
        # Constants as long as a row of pixels let the arithmetic use vector instructions.
        noise = np.random.default_rng(seeds[row]).standard_normal((height, 3 * width), np.float32)
        levels = noise * np.tile(_IMAGENET_STD, width) + np.tile(IMAGENET_MEAN, width)
        levels = levels.clip(0, 255).round().reshape(height, width, 3)
        batch[row, top : top + height, left : left + width] = levels
