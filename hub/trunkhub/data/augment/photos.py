"""Decoding no more of a large JPEG than its crops need."""

import struct

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.augment.colour import Pixels
from trunkhub.data.images import as_shown, decoding, upright_size, upright_turn
from trunkhub.data.modes import profile_transform

_OVERSAMPLING = 1.5  # a crop keeps this many decoded pixels for each of its output's, each way
_BASELINE_FRAME = 0xC0
_SCAN = 0xDA
_END = b"\xff\xd9"


class Photo:
    """A JPEG of which only the header has been read."""

    def __init__(self, contents: bytes, opened: Image.Image, name: str) -> None:
        self._contents = contents
        self._opened = opened
        self._name = name
        self._turn = upright_turn(opened)
        self.shape = upright_size(opened)[::-1]

    def decode(self, boxes: NDArray[np.int64], size: int) -> tuple[Pixels, NDArray[np.int64]]:
        """Return RGB or RGBX pixels that cover `boxes` finely enough, and the boxes within them."""
        opened = self._opened
        shortest = (boxes[:, 2:] - boxes[:, :2]).min()
        # libjpeg can decode at a half, a quarter or an eighth of the size, which is much faster.
        factor = next((f for f in (8, 4, 2) if shortest >= f * size * _OVERSAMPLING), 1)
        with decoding(self._name):
            if factor == 1:
                image = self._top_rows(int(boxes[:, 3].max())) or as_shown(opened)
                return _pixels(image), boxes
            opened.draft(None, (opened.width // factor, opened.height // factor))
            image = as_shown(opened)
        height, width = self.shape
        scale = (image.width / width, image.height / height) * 2  # (x, y, x, y), as in a box
        return _pixels(image), (boxes * scale).round().astype(np.int64)

    def _top_rows(self, count: int) -> Image.Image | None:
        """Decode a plain, complete JPEG down to some row, by lowering the height that it states.

        The rows above a crop cannot be skipped: the entropy code has to be read from its start.
        """
        opened = self._opened
        contents = self._contents
        plain = opened.mode == "RGB" and self._turn is None and profile_transform(opened) is None
        if not plain or not contents.endswith(_END):
            return None
        offset = _height_offset(contents)
        if offset is None:
            return None

        # Two more rows, because upsampling a row's colour reads its neighbours.
        height = min(opened.height, count + 2)
        shortened = b"".join((contents[:offset], struct.pack(">H", height), contents[offset + 2 :]))
        return Image.frombytes("RGB", (opened.width, height), shortened, "jpeg", "RGB", "")


def _height_offset(contents: bytes) -> int | None:
    """Find where a baseline JPEG states its height, passing over any thumbnail's."""
    offset = 2
    while (
        offset + 9 < len(contents)
        and contents[offset] == 0xFF
        and contents[offset + 1] not in (_SCAN, 0xFF)
    ):
        if contents[offset + 1] == _BASELINE_FRAME:
            return offset + 5
        offset += 2 + int.from_bytes(contents[offset + 2 : offset + 4])
    return None


def _pixels(image: Image.Image) -> Pixels:
    """View an RGB image's memory, which has four bytes a pixel, or else copy it."""
    try:
        return pa.array(image).values.to_numpy().reshape(image.height, image.width, 4)
    except (ValueError, TypeError):  # a large image lies in several blocks
        return np.asarray(image)
