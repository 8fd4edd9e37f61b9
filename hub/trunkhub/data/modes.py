"""From any of Pillow's pixel modes to the 8-bit RGB that a viewer shows."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

from trunkhub.data.depth import PixelRange, grey_in_8_bits, is_deep_grey

_PROBE = np.array([list(itertools.product((64, 128, 192), repeat=3))], np.uint8)
# In mean levels over the probe. Camera and display profiles stay below; ProPhoto and linear do not.
_FAR_FROM_SRGB = 20


def to_rgb(image: Image.Image, pixel_range: PixelRange | None = None) -> Image.Image:
    """Convert a loaded image. One that is plain RGB already is returned itself."""
    to_srgb = profile_transform(image)
    if is_deep_grey(image):
        image = grey_in_8_bits(image, pixel_range)
    elif image.mode == "La":
        image = image.convert("LA")

    opacity = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        opacity = image.getchannel("A")

    if to_srgb is not None:
        image = to_srgb.apply(image.convert(to_srgb.input_mode))
    elif image.mode != "RGB":
        image = image.convert("RGB")

    if opacity is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), opacity)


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
