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

    # Walk from marker to marker, until one follows a scan that has no place between scans.
    offset = 2
    scanning = False
    coefficients = 0  # Those that have all their bits. Each channel has 64.
    marker = _MARKER.search(contents, offset)
    while marker and (not scanning or marker[0][1] in _BETWEEN_SCANS):
        segment = marker.end()  # A segment starts with its own length, in two bytes.
        offset = segment + int.from_bytes(contents[segment : segment + 2])
        if marker[0][1] == _SCAN and segment + 6 < offset <= len(contents):
            scanning = True
            channels = contents[segment + 2]
            # A scan's header ends with its range of coefficients and the bits that it leaves out.
            first, last, approximation = contents[offset - 3 : offset]
            bits_left_out = approximation & 15
            if not bits_left_out:
                coefficients += channels * (last - first + 1)
        marker = _MARKER.search(contents, offset)
    if not scanning or offset > len(contents) or (marker and marker[0] == _END):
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
    offset = 8
    while offset < len(png):
        # A chunk is its length, type, data and checksum. All but the data take 4 bytes each.
        end = offset + 12 + int.from_bytes(png[offset : offset + 4])
        chunk = memoryview(png)[offset:end]
        # A capital first letter marks a chunk as critical. tRNS holds the transparency.
        is_needed = not bytes(chunk[4:5]).islower() or bytes(chunk[4:8]) == b"tRNS"
        if is_needed or _is_sound(bytes(chunk)):
            kept.append(chunk)
        offset = end
    return png if sum(map(len, kept)) == len(png) else b"".join(kept)


def _is_sound(chunk: bytes) -> bool:
    stream = PngImagePlugin.PngStream(io.BytesIO(chunk))
    if chunk[4:8] in (b"zTXt", b"iTXt", b"iCCP"):
        try:
            stream.call(*stream.read())
        except (ValueError, SyntaxError, OSError):
            return False
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
