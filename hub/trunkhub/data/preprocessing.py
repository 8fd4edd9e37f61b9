"""Evaluation preprocessing, equal to timm's but free of torch."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from trunkhub.core.sizes import CropMode, check_crop_mode
from trunkhub.data.images import ImageLike, load_image


class Preprocessing(BaseModel):
    """How an image becomes a model's input. All but `pixel_range` are timm's fields."""

    model_config = ConfigDict(frozen=True)

    input_size: tuple[int, int, int]
    """The model's input as (channels, height, width)."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]
    """The resampling filter."""
    crop_pct: float
    """The crop's side as a fraction of the resized image's."""
    crop_mode: CropMode
    """Resize by the shorter side (`center`), both (`squash`), or the longer and pad (`border`)."""
    mean: tuple[float, float, float]
    """The mean to subtract from each RGB channel, on a scale of 0 to 1."""
    std: tuple[float, float, float]
    """The standard deviation to divide each RGB channel by, on the same scale."""
    pixel_range: tuple[float, float] | None = None
    """The values of a 16-bit or float image that become black and white; by default its type's."""

    @model_serializer(mode="wrap")
    def _as_in_timm(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if value is not None}

    def with_crop_mode(self, mode: CropMode | None) -> Self:
        """Return a copy with another crop mode.

        Args:
            mode: The new `crop_mode`, or None for no change.

        Returns:
            The new settings. With `squash` and `border` they keep the whole image.
        """
        check_crop_mode(mode)
        changes: dict[str, Any] = {"crop_mode": mode or self.crop_mode}
        if mode not in (None, "center"):
            changes["crop_pct"] = 1.0
        return self.model_copy(update=changes)

    def __call__(self, images: Sequence[ImageLike]) -> NDArray[np.float32]:
        """Decode, resize, crop and normalise images.

        Args:
            images: Paths, file contents, PIL images or uint8 arrays.

        Returns:
            A float32 batch of shape (N, 3, H, W).
        """
        _, height, width = self.input_size
        pixels = np.empty((len(images), height, width, 3), np.uint8)
        for position, image in enumerate(images):
            pixels[position] = self._fit(load_image(image, pixel_range=self.pixel_range))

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

        left = _centre_offset(size[0], width)
        top = _centre_offset(size[1], height)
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


def _centre_offset(image_side: int, crop_side: int) -> int:
    """Return where the crop starts, rounded as in torchvision. A negative offset is padding."""
    if image_side >= crop_side:
        return round((image_side - crop_side) / 2)
    return -((crop_side - image_side) // 2)
