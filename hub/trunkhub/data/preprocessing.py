"""Evaluation preprocessing, equal to timm's but free of torch."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict

from trunkhub.data.images import ImageLike, load_image


class Preprocessing(BaseModel):
    """How an image becomes a model's input. The fields are those of timm's `pretrained_cfg`."""

    model_config = ConfigDict(frozen=True)

    input_size: tuple[int, int, int]
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]
    crop_pct: float
    crop_mode: Literal["center", "squash", "border"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def __call__(self, images: Sequence[ImageLike]) -> NDArray[np.float32]:
        """Turn paths, file contents, PIL images or arrays into a float32 (N, 3, H, W) batch."""
        _, height, width = self.input_size
        pixels = np.empty((len(images), height, width, 3), np.uint8)
        for position, image in enumerate(images):
            pixels[position] = self._fit(load_image(image))
        batch = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)
        batch /= 255
        batch -= np.array(self.mean, np.float32)[:, None, None]
        batch /= np.array(self.std, np.float32)[:, None, None]
        return batch

    def _fit(self, image: Image.Image) -> NDArray[np.uint8]:
        """Resize, then cut or pad to the input size around the centre."""
        _, height, width = self.input_size
        size = self._resized_size(*image.size)
        image = image.resize(size, Image.Resampling[self.interpolation.upper()])
        left, top = _centre_offset(size[0], width), _centre_offset(size[1], height)
        fill = tuple(round(255 * m) for m in self.mean) if self.crop_mode == "border" else 0
        canvas = Image.new("RGB", (width, height), fill)
        canvas.paste(image, (-left, -top))
        return np.asarray(canvas)

    def _resized_size(self, width: int, height: int) -> tuple[int, int]:
        # Each branch rounds as timm's does: one pixel's difference would shift the whole crop.
        to_height, to_width = (math.floor(side / self.crop_pct) for side in self.input_size[1:])
        if self.crop_mode == "squash":
            return to_width, to_height
        if self.crop_mode == "center" and to_width == to_height:
            long = int(to_width * max(width, height) / min(width, height))
            return (to_width, long) if width <= height else (long, to_height)
        choose = max if self.crop_mode == "border" else min
        ratio = choose(width / to_width, height / to_height)
        return max(1, round(width / ratio)), max(1, round(height / ratio))


def _centre_offset(have: int, want: int) -> int:
    return round((have - want) / 2) if have >= want else -((want - have) // 2)
