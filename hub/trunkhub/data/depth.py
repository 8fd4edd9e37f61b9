"""Images of more than 8 bits a channel, and the range of their values that becomes 0 to 255."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from trunkhub.core.errors import InputError

PixelRange = tuple[float, float]

USUAL_RANGES = ((0.0, 1.0), (0.0, 255.0), (0.0, 65535.0))
_OUTLIERS = 0.1  # percent at either end: dead and hot pixels do not set the range
_OVERSHOOT = 0.1  # resampling leaves floats a little outside of 0 to 1
_NARROW = 0.25  # a smaller share of the usual range would leave fewer than 64 levels
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_deep_colour(image: Image.Image) -> bool:
    """Tell a PNG or TIFF file of 16 bits a channel. Pillow forgets that once it is loaded."""
    if not isinstance(image, ImageFile.ImageFile) or image.format not in ("PNG", "TIFF"):
        return False
    if not image.tile:
        return False
    raw_mode = _raw_mode(image.tile[0].args)  # Its last letter is the byte order, as in RGB;16B.
    return raw_mode[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")


def _raw_mode(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else arguments[0]


def deep_values(image: Image.Image) -> NDArray[Any]:
    """Decode a deep image at its full depth, to (H, W) or (H, W, 3)."""
    if is_deep_grey(image):
        return np.asarray(image)
    # Pillow keeps each value's high byte. Told the other byte order, it keeps the low one.
    assert isinstance(image, ImageFile.ImageFile) and image.fp is not None  # noqa: PT018
    reopened = Image.open(image.fp, formats=["PNG", "TIFF"])
    for index, tile in enumerate(reopened.tile):
        raw_mode = _raw_mode(tile.args)
        swapped = raw_mode[:-1] + _OTHER_BYTE[raw_mode[-1]]
        arguments = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
        reopened.tile[index] = tile._replace(args=arguments)
    low_bytes = np.asarray(reopened)[..., :3]
    return np.asarray(image)[..., :3].astype(np.uint16) * 256 + low_bytes


def bounds_of(values: NDArray[Any]) -> PixelRange:
    """Return the lowest and the highest value, but for a few outliers."""
    step = max(1, min(values.shape[:2]) // 256)
    sample = values[::step, ::step]
    finite = sample[np.isfinite(sample)]
    if not finite.size:
        return 0.0, 0.0
    low, high = np.percentile(finite, (_OUTLIERS, 100 - _OUTLIERS), method="nearest")
    return float(low), float(high)


def usual_range(image: Image.Image, bounds: PixelRange) -> PixelRange:
    """Return the range of an image's type, or where that states none, the usual one that fits."""
    if image.mode not in ("F", "I") or image.format in ("PNG", "PPM"):
        has_12_bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)
        return (0.0, 4095.0) if has_12_bits else (0.0, 65535.0)

    low, high = bounds
    # Only floats can be meant to lie between 0 and 1.
    candidates = USUAL_RANGES if image.mode == "F" else USUAL_RANGES[1:]
    for _, top in candidates:
        if low >= -_OVERSHOOT * min(top, high) and high <= (1 + _OVERSHOOT) * top:
            return 0.0, top
    return min(0.0, low), high


def range_of_set(image: Image.Image, bounds: PixelRange) -> PixelRange:
    """Return the usual range of images like this one, or `bounds` if they use little of it."""
    low, high = bounds
    bottom, top = usual_range(image, bounds)
    return bounds if 0 < high - low < _NARROW * (top - bottom) else (bottom, top)


def check_same_scale(source: PixelRange, model: PixelRange) -> None:
    """Refuse images that a model's range would turn all black or all white."""
    is_apart = source[1] <= model[0] or model[1] <= source[0]
    mixes_floats_and_16_bits = USUAL_RANGES[0] in (source, model) and max(source[1], model[1]) > 255
    if is_apart or mixes_floats_and_16_bits:
        raise InputError(
            f"these images' values range from {source[0]:g} to {source[1]:g}, but the model or "
            f"gallery was made for {model[0]:g} to {model[1]:g}; convert them to that scale, or "
            f"add ::pixel_range={model[0]:g}:{model[1]:g} if they are meant to be blank"
        )


def _in_8_bits(values: NDArray[Any], pixel_range: PixelRange) -> NDArray[np.uint8]:
    low, high = pixel_range
    finite = np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
    levels = (finite.clip(low, high) - low) * (255 / (high - low or 1))
    return levels.round().astype(np.uint8)


def grey_in_8_bits(image: Image.Image, pixel_range: PixelRange | None) -> Image.Image:
    """Rescale deep greyscale, which Pillow's own conversion would clip at 255."""
    values = np.asarray(image)
    pixel_range = pixel_range or usual_range(image, bounds_of(values))
    grey = Image.fromarray(_in_8_bits(values, pixel_range))
    transparent_value = image.info.get("transparency")
    if isinstance(transparent_value, int):
        grey.putalpha(
            Image.fromarray(np.where(values == transparent_value, 0, 255).astype(np.uint8))
        )
    return grey


def with_colours(image: Image.Image, values: NDArray[Any], pixel_range: PixelRange) -> Image.Image:
    """Return a loaded colour image with its deep `values` rescaled, and its opacity and profile."""
    rescaled = Image.fromarray(_in_8_bits(values, pixel_range))
    if image.mode == "RGBA":
        rescaled.putalpha(image.getchannel("A"))
    rescaled.info["icc_profile"] = image.info.get("icc_profile")
    return rescaled
