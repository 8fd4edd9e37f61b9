"""The one decoder. Training, evaluation and inference all see an image through it."""

import functools
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import PathLike
from trunkhub.data.depth import PixelRange, deep_values, is_deep_colour, with_colours
from trunkhub.data.modes import to_rgb
from trunkhub.data.repairs import with_end_marker, without_faulty_metadata

ImageLike = PathLike | bytes | Image.Image | NDArray[Any]

HEAT_MAP_SUFFIX = ".heat.png"
"""Marks what `predict --explain` writes, which is never read as data."""
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".dib"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".avif", ".heic", ".heif"),
    *(".hif", ".ico", ".pcx", ".psd", ".qoi", ".tga"),
)
_UNDECODABLE = {
    **dict.fromkeys((".dcm", ".dicom"), "DICOM"),
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".orf"), "camera RAW"),
    **dict.fromkeys((".raf", ".rw2", ".pef", ".srw"), "camera RAW"),
    **{".svg": "SVG", ".jxl": "JPEG XL", ".exr": "OpenEXR", ".fits": "FITS"},
}
EVERY_IMAGE_SUFFIX = (*IMAGE_SUFFIXES, *_UNDECODABLE)
_CONVERT = "{} files cannot be decoded; convert them to PNG or JPEG, or drop them with ::exclude="
_DICOM_START = 128
# Named, because Pillow would otherwise hand PostScript to an outside interpreter.
_FORMATS = (
    *("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF"),
    *("PSD", "QOI", "DIB", "PCX", "ICO", "TGA"),
)
_WITH_SIGNATURE = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "JPEG2000", "AVIF")
MAX_FILE_BYTES = 2**30
MAX_ASPECT_RATIO = 200  # the shorter side is enlarged to the model's size, and the longer with it
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(InputError):
    """Raised when an image cannot be read or decoded. The message names the image and the cause."""


def load_image(
    image: ImageLike, *, name: str | None = None, pixel_range: PixelRange | None = None
) -> Image.Image:
    """Decode an image to 8-bit RGB, as an image viewer shows it.

    The format is detected from the contents. EXIF rotation is applied, transparency is composited
    on white, and 16-bit values are rescaled.

    Args:
        image: A path, the contents of a file, a PIL image, or a uint8 array of shape (H, W),
            (H, W, 3) or (H, W, 4).
        name: The image's name in error messages. Default: its path, if it has one.
        pixel_range: The values of a 16-bit or float image that become black and white.

    Returns:
        The RGB image.

    Raises:
        UnreadableImageError: If the file is missing, damaged, too large or not an image.
        InputError: If `image` has another type, shape or dtype.
    """
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    elif isinstance(image, str | os.PathLike):
        name = name or os.fspath(image)
    elif not isinstance(image, bytes | Image.Image):
        raise InputError(
            f"an image is a path, bytes, a PIL image or an array, not a {type(image).__name__}"
        )

    with decoding(name or "the image"):
        if not isinstance(image, Image.Image):
            contents = image if isinstance(image, bytes) else read_file(Path(image))
            image = open_image(contents)
        _check_shape(image)
        return as_shown(image, pixel_range)


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn any failure in the block into an `UnreadableImageError` that names the image."""
    try:
        # By name, because Pillow would take a RAW file for a TIFF and give its small preview.
        for suffix, kind in _UNDECODABLE.items():
            if name[-len(suffix) :].lower() == suffix:
                raise ValueError(_CONVERT.format(kind))
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins meet damaged files with all kinds of errors
        raise UnreadableImageError(f"cannot read {name}: {_cause(error)}") from error


def read_file(path: Path) -> bytes:
    check_file_size(path.stat().st_size)
    return path.read_bytes()


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OSError(f"it has {size / 2**30:.1f} GiB, and the limit for an image file is 1 GiB")


def _check_shape(image: Image.Image) -> None:
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise ValueError(
            f"it is {image.width} x {image.height} pixels, and one side may be at most "
            f"{MAX_ASPECT_RATIO} times the other"
        )


def open_image(contents: bytes) -> Image.Image:
    """Read a file's header alone, and refuse an image past the limits on its size and shape."""
    if not contents:
        raise ValueError("the file is empty")
    formats = _formats()
    if contents[_DICOM_START : _DICOM_START + 4] == b"DICM":
        raise ValueError(_CONVERT.format("DICOM"))
    if _is_heif(contents):
        formats = _heif()
    if contents.startswith(b"\x89PNG"):
        contents = without_faulty_metadata(contents)

    image = Image.open(io.BytesIO(contents), formats=formats)
    if Image.MAX_IMAGE_PIXELS and image.width * image.height > Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError  # Pillow itself only warns below twice its limit
    _check_shape(image)

    if image.format == "JPEG":
        repaired = with_end_marker(contents)
        if repaired:
            return Image.open(io.BytesIO(repaired), formats=["JPEG"])
    return image


def as_shown(image: Image.Image, pixel_range: PixelRange | None = None) -> Image.Image:
    """Decode an opened image to upright RGB. A second call changes nothing."""
    deep_colour = deep_values(image) if pixel_range and is_deep_colour(image) else None
    image.load()  # first, because a TIFF turns itself upright and a PNG may end with its EXIF
    turn = upright_turn(image)
    if pixel_range and deep_colour is not None:
        shown = to_rgb(with_colours(image, deep_colour, pixel_range))
    else:
        shown = to_rgb(image, pixel_range)
    if turn is not None:
        shown = shown.transpose(turn)
    if shown is not image:
        shown.info = {}
    return shown


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Return the transpose that the EXIF orientation asks for, if any."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a photo whose metadata is damaged
        return None


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Return an opened image's width and height as it is shown."""
    if image.format == "PNG":  # Reading a PNG's EXIF would decode the whole image.
        return image.size
    # The EXIF orientations 5 to 8 swap the width and the height.
    swaps_sides = upright_turn(image) in [_UPRIGHT[code] for code in range(5, 9)]
    return image.size[::-1] if swaps_sides else image.size


def has_image_suffix(name: str) -> bool:
    """Tell whether a name is an image's, including formats that must be converted first."""
    return name.lower().endswith(EVERY_IMAGE_SUFFIX)


def is_image_file(path: Path) -> bool:
    """Tell an image by its contents, for a file whose name does not say."""
    try:
        with path.open("rb") as stream:
            start = stream.read(_DICOM_START + 4)
            if _is_heif(start) or start[_DICOM_START:] == b"DICM":
                return True
            Image.open(stream, formats=[name for name in _formats() if name in _WITH_SIGNATURE])
    except Image.DecompressionBombError:
        return True
    except OSError:
        return False
    return True


def _is_heif(start: bytes) -> bool:
    """Pillow knows HEIC only with a plugin, which may be missing."""
    return start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start[:48]


@functools.cache
def _formats() -> tuple[str, ...]:
    Image.init()
    limit = os.environ.get("TRUNKHUB_MAX_PIXELS")
    if limit:
        if not limit.isdecimal() or not int(limit):
            raise InputError(f"TRUNKHUB_MAX_PIXELS={limit} must be a positive whole number")
        Image.MAX_IMAGE_PIXELS = int(limit)
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _heif() -> tuple[str, ...]:
    try:
        import pillow_heif
    except ImportError:
        raise ValueError("HEIC needs an extra: pip install 'trunkhub[heic]'") from None
    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is in no known image format"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        limit = f"{Image.MAX_IMAGE_PIXELS:,}"
        return f"it has more than {limit} pixels; shrink it, or raise TRUNKHUB_MAX_PIXELS"
    return first_line(error)


def _from_array(array: NDArray[Any]) -> Image.Image:
    shaped = array.ndim >= 2 and array.shape[2:] in ((), (3,), (4,))
    if array.dtype != np.uint8 or not shaped or not array.size:
        raise InputError(
            "an image array must be uint8 of shape (H, W), (H, W, 3) or (H, W, 4), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)
