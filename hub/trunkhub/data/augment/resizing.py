"""Cutting boxes out and resizing them as Pillow does, with antialiasing, several times faster."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.augment.colour import Pixels

BATCHED_SIDE = 64
"""Up to this side, matrix products over a batch beat one call for each image."""
_CACHED_PIXELS = 1 << 16


def resize_box(pixels: Pixels, box: Sequence[int], out: Pixels, interpolation: str) -> None:
    """Fill `out` from a box of RGB or RGBX pixels."""
    left, top, right, bottom = box
    crop = pixels[top:bottom, left:right]
    if crop.shape[:2] != out.shape[:2]:
        # Channels-last uint8 is the one layout for which PyTorch has a vectorised kernel.
        source = torch.from_numpy(crop.copy())[None].permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(
            source, out.shape[:2], mode=interpolation, antialias=True
        )
        crop = resized.permute(0, 2, 3, 1).numpy()[0]
    if crop.shape[2] == 4:
        cv2.cvtColor(crop, cv2.COLOR_RGBA2RGB, out)
    else:
        out[...] = crop


def resize_boxes(batch: Pixels, boxes: NDArray[np.int64], size: int, interpolation: str) -> Pixels:
    """Resize one box of each small image of (N, H, W, 3), as two matrix products a channel."""
    count, height, width, _ = batch.shape
    if height == width == size and (boxes == (0, 0, size, size)).all():
        return batch

    out = np.empty((count, size, size, 3), np.uint8)
    step = _CACHED_PIXELS // max(height, width, size) ** 2
    for start in range(0, count, step):
        part = slice(start, start + step)
        left, top, right, bottom = boxes[part].T
        # Resizing is separable: (size, H) @ (H, W) @ (W, size), for each image and channel.
        across = _weights(left, right, width, size, interpolation)
        down = _weights(top, bottom, height, size, interpolation).transpose(0, 2, 1)
        planes = []
        for plane in cv2.split(batch[part].reshape(-1, width, 3)):
            rows = plane.reshape(-1, height, width).astype(np.float32) @ across
            # Pillow stores bytes between the passes, which clips a cubic filter's overshoot.
            resized = (down @ np.clip(rows, 0, 255, out=rows)).reshape(-1, size)
            planes.append(cv2.add(resized, np.zeros(1), dtype=cv2.CV_8U))  # rounds and clips
        cv2.merge(planes, out[part].reshape(-1, size, 3))
    return out


def _weights(
    starts: NDArray[np.int64], stops: NDArray[np.int64], side: int, size: int, interpolation: str
) -> NDArray[np.float32]:
    """Return (N, side, size) matrices that take each span of a line to `size` pixels."""
    windows = sliding_window_view(_filters(size, interpolation), (side, size), axis=(1, 2))
    return windows[stops - starts, BATCHED_SIDE - starts, 0]


@functools.lru_cache(maxsize=8)
def _filters(size: int, interpolation: str) -> NDArray[np.float32]:
    """Tabulate Pillow's weights for each span length, amid zeros so that a window places them."""
    table = np.zeros((BATCHED_SIDE + 1, 2 * BATCHED_SIDE, size), np.float32)
    for length in range(1, BATCHED_SIDE + 1):
        impulses = Image.fromarray(np.eye(length, dtype=np.float32))
        responses = impulses.resize((size, length), Image.Resampling[interpolation.upper()])
        table[length, BATCHED_SIDE : BATCHED_SIDE + length] = np.asarray(responses)
    return table
