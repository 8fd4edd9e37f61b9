"""Files whose pixels are whole, but whose ending or metadata would make Pillow refuse them."""

import io
import re
import zlib
from contextlib import suppress

from PIL import Image, PngImagePlugin

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_SCAN = 0xDA
_BETWEEN_SCANS = (0xC4, _SCAN, 0xDB, 0xDD)


def with_end_marker(contents: bytes) -> bytes | None:
    """Close a JPEG that lacks only its end marker, as Samsung's panoramas do.

    Its pixels are whole if it makes no difference to them what follows the data.
    """
    if contents.endswith(_END):
        return None
    at = 2
    scanning = False
    coefficients = 0  # that have all their bits, of 64 in each channel
    while (marker := _MARKER.search(contents, at)) and (
        not scanning or marker[0][1] in _BETWEEN_SCANS
    ):
        at = marker.end() + int.from_bytes(contents[marker.end() : marker.end() + 2])
        if marker[0][1] == _SCAN and marker.end() + 6 < at <= len(contents):
            scanning = True
            channels = contents[marker.end() + 2]
            (first, last, bits) = contents[at - 3 : at]
            coefficients += 0 if bits & 15 else channels * (last - first + 1)
    if not scanning or at > len(contents) or (marker and marker[0] == _END):
        return None
    data = contents[: marker.start()] if marker else contents
    with suppress(OSError):
        if coefficients < 64 * len(Image.open(io.BytesIO(data)).getbands()):
            return None  # a progressive file that ends between its scans
        endings = (bytes([filler]) * 64 + _END for filler in (0x55, 0xAA, 0x13))
        if len({Image.open(io.BytesIO(data + ending)).tobytes() for ending in endings}) == 1:
            return data + _END
    return None


def without_faulty_metadata(png: bytes) -> bytes:
    """Drop a PNG's optional chunks if they are damaged, or unpack to more than Pillow allows."""
    kept: list[bytes | memoryview] = [png[:8]]
    at = 8
    while at < len(png):
        end = at + 12 + int.from_bytes(png[at : at + 4])
        chunk = memoryview(png)[at:end]
        if (
            not bytes(chunk[4:5]).islower()
            or bytes(chunk[4:8]) == b"tRNS"
            or _is_sound(bytes(chunk))
        ):
            kept.append(chunk)
        at = end
    return png if sum(map(len, kept)) == len(png) else b"".join(kept)


def _is_sound(chunk: bytes) -> bool:
    stream = PngImagePlugin.PngStream(io.BytesIO(chunk))
    if chunk[4:8] in (b"zTXt", b"iTXt", b"iCCP"):
        try:
            stream.call(*stream.read())
        except (ValueError, SyntaxError, OSError):
            return False
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
