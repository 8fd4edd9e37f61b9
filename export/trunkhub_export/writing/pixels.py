"""Evaluation preprocessing as a module, so that an export can take raw pixels.

Sizes are integer arithmetic without branches, which all three exporters keep symbolic.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from trunkhub.core.errors import InputError, as_option
from trunkhub.data.preprocessing import Preprocessing


class Pixels(nn.Module):
    """Maps uint8 (N, H, W, 3) of any size to what `Preprocessing` makes of those images."""

    mean: Tensor
    std: Tensor
    fill: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        if preprocessing.interpolation not in ("bilinear", "bicubic"):
            raise InputError(
                f"a graph cannot resize by {preprocessing.interpolation} interpolation, which this "
                f"model needs; drop {as_option('preprocess')}"
            )
        self.interpolation: str = preprocessing.interpolation
        self.mode: str = preprocessing.crop_mode
        _, self.height, self.width = preprocessing.input_size
        self.to_height = math.floor(self.height / preprocessing.crop_pct)
        self.to_width = math.floor(self.width / preprocessing.crop_pct)
        self.square = self.to_height == self.to_width
        self.pads = self.mode == "border" or preprocessing.crop_pct > 1
        mean = 255 * torch.tensor(preprocessing.mean, dtype=torch.float64).view(3, 1, 1)
        self.register_buffer("mean", mean.float())
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(3, 1, 1))
        self.register_buffer("fill", mean.round().float() * (self.mode == "border"))

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = self._resized_size(pixels.shape[1], pixels.shape[2])
        images = pixels.permute(0, 3, 1, 2).float()
        # Pillow resizes one axis at a time, and rounds to bytes after each.
        images = self._resize(images, pixels.shape[1], width)
        images = self._crop(images, 3, self.width)
        images = self._resize(images, height, self.width)
        images = self._crop(images, 2, self.height)
        return (images - self.mean) / self.std

    def _resized_size(self, height: int, width: int) -> tuple[int, int]:
        if self.mode == "squash":
            return self.to_height, self.to_width
        if self.mode == "center" and self.square:
            short = min(height, width)
            return self.to_height * height // short, self.to_width * width // short
        tall = round_ratio(height * self.to_width, width)
        wide = round_ratio(width * self.to_height, height)
        if self.mode == "border":
            return max(1, min(tall, self.to_height)), max(1, min(wide, self.to_width))
        return max(tall, self.to_height), max(wide, self.to_width)

    def _resize(self, images: Tensor, height: int, width: int) -> Tensor:
        size = [height, width]
        resized = functional.interpolate(images, size, mode=self.interpolation, antialias=True)
        return (resized + 0.5).floor().clamp(0, 255)

    def _crop(self, images: Tensor, axis: int, want: int) -> Tensor:
        """Cut or pad one axis around its centre."""
        have = images.shape[axis]
        # Only one of the two terms is not zero: the first crops, and the second pads.
        start = round_ratio(max(have - want, 0), 2) - max(want - have, 0) // 2
        places = torch.arange(want, device=images.device) + start
        if not self.pads:
            return images.index_select(axis, places)
        inside = (places >= 0) & (places - have < 0)  # not every operator takes a symbolic size
        taken = images.index_select(axis, places * inside.long())
        return torch.where(inside.view([want] + [1] * (3 - axis)), taken, self.fill)


def round_ratio(numerator: int, denominator: int) -> int:
    """Return `round(numerator / denominator)`, which takes a tie to the even side, unbranched."""
    half_up = (2 * numerator + denominator) // (2 * denominator)
    tie = 1 - min(1, (2 * numerator + denominator) % (2 * denominator))
    return half_up - tie * (half_up % 2)
