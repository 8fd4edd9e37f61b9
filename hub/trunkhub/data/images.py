"""The one decoder. Training, evaluation and inference all see an image through it."""

import io
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from trunkhub.errors import InputError, first_line
from trunkhub.files import PathLike

ImageLike = PathLike | bytes | Image.Image | NDArray[Any]

# Pillow's plugins report damaged files with any of these.
_DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    struct.error,
    Image.DecompressionBombError,
)
# Named, because Pillow would otherwise hand PostScript to an outside interpreter.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")


class UnreadableImageError(InputError):
    """An image that cannot be read or decoded. The message names it."""


def load_image(image: ImageLike, *, name: str | None = None) -> Image.Image:
    """Return the RGB pixels that a viewer shows for a path, file contents, PIL image or array.

    The format is told from the content. EXIF rotation is applied, transparency is laid on white and
    16-bit values are rescaled. An array is uint8, of shape (H, W), (H, W, 3) or (H, W, 4).
    `name` is what an error calls the image.
    """
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    try:
        if isinstance(image, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(image))
        if not isinstance(image, bytes):
            name = name or os.fspath(image)
            image = Path(image).read_bytes()
        if not image:
            raise ValueError("the file is empty")
        Image.init()
        decoded = Image.open(io.BytesIO(image), formats=[f for f in _FORMATS if f in Image.OPEN])
        ImageOps.exif_transpose(decoded, in_place=True)
        return _to_rgb(decoded)
    except _DECODING_ERRORS as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is in no known image format" if unknown else first_line(error)
        raise UnreadableImageError(f"cannot read {name or 'the image'}: {cause}") from error


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            "an image array must be uint8 of shape (H, W), (H, W, 3) or (H, W, 4), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def _to_rgb(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith("I"):  # Pillow's own conversion clips at 255 instead of rescaling
        levels = np.clip(np.asarray(image), 0, 65535) / 257
        image = Image.fromarray(levels.round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
