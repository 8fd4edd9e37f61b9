"""Pillow's colour operations, done by OpenCV in place on uint8 RGB pixels of shape (H, W, 3)."""

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_LUMA = np.array([0.299, 0.587, 0.114])
_TO_GREY = np.tile(_LUMA, (3, 1))
_IDENTITY = np.eye(3)
_LEVELS = np.arange(256, dtype=np.uint8)
_SOLARIZED = np.where(_LEVELS < 128, _LEVELS, 255 - _LEVELS)


def brightness(pixels: Pixels, factor: float) -> None:
    cv2.convertScaleAbs(pixels, pixels, factor)


def contrast(pixels: Pixels, factor: float) -> None:
    red, green, blue, _ = cv2.mean(pixels)
    grey = round(0.299 * red + 0.587 * green + 0.114 * blue)
    cv2.addWeighted(pixels, factor, pixels, 0, (1 - factor) * grey, pixels)


def saturation(pixels: Pixels, factor: float) -> None:
    cv2.transform(pixels, factor * _IDENTITY + (1 - factor) * _TO_GREY, pixels)


def hue(pixels: Pixels, turn: float) -> None:
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(round(turn * 256) % 256)  # wraps around the colour circle
    cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL, pixels)


def greyscale(pixels: Pixels) -> None:
    cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, pixels)


def blur(pixels: Pixels, sigma: float) -> None:
    cv2.GaussianBlur(pixels, (0, 0), sigma, pixels, borderType=cv2.BORDER_REPLICATE)


def solarize(pixels: Pixels) -> None:
    cv2.LUT(pixels, _SOLARIZED, pixels)
