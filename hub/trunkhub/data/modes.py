"""From any of Pillow's pixel modes to the 8-bit RGB that a viewer shows."""

import functools
import io
import itertools

import numpy as np
from PIL import ExifTags, Image, ImageCms

PixelRange = tuple[float, float]

_PROBE = np.array([list(itertools.product((64, 128, 192), repeat=3))], np.uint8)
# In mean levels over the probe. Camera and display profiles stay below; ProPhoto and linear do not.
_FAR_FROM_SRGB = 20


def to_rgb(image: Image.Image, pixel_range: PixelRange | None = None) -> Image.Image:
    """Convert a loaded image. One that is plain RGB already is returned itself."""
    profile = profile_transform(image)
    if is_deep(image):
        image = _to_8_bits(image, pixel_range)
    elif image.mode == "La":
        image = image.convert("LA")
    opacity = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        opacity = image.getchannel("A")
    if profile is not None:
        image = profile.apply(image.convert(profile.input_mode))
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if opacity is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), opacity)


def is_deep(image: Image.Image) -> bool:
    """Tell greyscale of more than 8 bits."""
    return image.mode == "F" or image.mode.startswith("I")


def profile_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion to sRGB for a colour profile without which colours are plainly wrong.

    Profiles near sRGB are ignored, as timm ignores them: an eighth of ImageNet carries one, and
    published weights and their accuracies rest on the stored values.
    """
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or image.mode not in ("RGB", "RGBA", "CMYK"):
        return None
    return _transform(profile, "CMYK" if image.mode == "CMYK" else "RGB")


@functools.lru_cache(maxsize=128)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # damaged, or made for another mode
        return None
    if mode == "RGB":
        converted = np.asarray(transform.apply(Image.fromarray(_PROBE)), np.int64)
        if np.abs(converted - _PROBE).mean() < _FAR_FROM_SRGB:
            return None
    return transform


def _to_8_bits(image: Image.Image, pixel_range: PixelRange | None) -> Image.Image:
    """Rescale deep greyscale, which Pillow's own conversion would clip at 255."""
    values = np.asarray(image)
    finite = np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
    low, high = min(0.0, float(finite.min())), float(finite.max())
    if pixel_range:
        low, high = pixel_range
        finite = finite.clip(low, high)
    elif image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        twelve = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)
        high = 4095 if twelve else 65535
    elif low == 0:  # floats and 32-bit integers state no range, so take the usual one that fits
        usual = (1, 255, 65535) if image.mode == "F" else (255, 65535)
        high = next((top for top in usual if high <= top), high)
    grey = Image.fromarray(((finite - low) * (255 / (high - low or 1))).round().astype(np.uint8))
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(np.where(values == clear, 0, 255).astype(np.uint8)))
    return grey
