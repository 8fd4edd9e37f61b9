"""Pillow's colour operations, done by OpenCV in place on uint8 RGB pixels of shape (H, W, 3)."""

import functools
import math

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_TO_GREY = np.tile(np.array([0.299, 0.587, 0.114], np.float32), (3, 1))
_STEPS = 256  # factors are rounded to this fraction, under one level, so that tables can be kept


def brightness(pixels: Pixels, factor: float) -> None:
    cv2.convertScaleAbs(pixels, pixels, factor)


def contrast(pixels: Pixels, factor: float) -> None:
    red, green, blue, _ = cv2.mean(pixels)
    grey = round(0.299 * red + 0.587 * green + 0.114 * blue)
    cv2.addWeighted(pixels, factor, pixels, 0, (1 - factor) * grey, pixels)


def saturation(pixels: Pixels, factor: float) -> None:
    cv2.transform(pixels, _saturation_matrix(round(factor * _STEPS)), pixels)


def hue(pixels: Pixels, turn: float) -> None:
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL)
    height, width, _ = hsv.shape
    rows = hsv.reshape(height, 3 * width)
    rows += _hue_row(int(turn * 255) % 256, width)  # wraps around the colour circle
    cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL, pixels)


def greyscale(pixels: Pixels) -> None:
    cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, pixels)


def blur(pixels: Pixels, sigma: float) -> None:
    kernel = _blur_kernel(round(sigma * _STEPS))
    cv2.sepFilter2D(pixels, -1, kernel, kernel, pixels, borderType=cv2.BORDER_REFLECT)


def solarize(pixels: Pixels) -> None:
    np.minimum(pixels, ~pixels, out=pixels)


@functools.lru_cache(maxsize=2048)
def _saturation_matrix(steps: int) -> NDArray[np.float32]:
    factor = steps / _STEPS
    return factor * np.eye(3, dtype=np.float32) + (1 - factor) * _TO_GREY


@functools.lru_cache(maxsize=2048)
def _hue_row(shift: int, width: int) -> Pixels:
    return np.tile(np.array([shift, 0, 0], np.uint8), width)


@functools.lru_cache(maxsize=2048)
def _blur_kernel(steps: int) -> NDArray[np.float32]:
    """Pillow's Gaussian: three passes of a box with fractional ends (Gwosdek et al., 2011)."""
    variance = (steps / _STEPS) ** 2 / 3
    radius = math.floor((math.sqrt(12 * variance + 1) - 1) / 2)
    end = (2 * radius + 1) * (variance - radius * (radius + 1) / 3)
    end /= 2 * ((radius + 1) ** 2 - variance)
    box = np.array([end, *[1] * (2 * radius + 1), end])
    kernel = np.convolve(np.convolve(box, box), box)
    return (kernel / kernel.sum()).astype(np.float32)
