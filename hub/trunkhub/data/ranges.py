"""Working out the one pixel range of a source of deep images."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from PIL import Image

from trunkhub.core.console import log
from trunkhub.data.depth import (
    PixelRange,
    bounds_of,
    deep_values,
    is_deep_colour,
    is_deep_grey,
    range_of_set,
)
from trunkhub.data.images import UnreadableImageError, decoding, open_image
from trunkhub.data.listing import Paths, Reader

_SEARCHED = 16  # images whose headers tell whether the source is deep
_MEASURED = 256
_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".gif", ".bmp")


class SourceRange:
    """Shared by all subsets of a source, so that training and test images are scaled alike."""

    def __init__(self, reader: Reader, paths: Paths) -> None:
        self._reader = reader
        self._paths = paths

    @cached_property
    def value(self) -> PixelRange | None:
        """The range of images taken evenly from the source, or None if they have 8 bits."""
        first = next(self._measure(_SEARCHED), None)
        if first is None:
            return None
        first_image, first_bounds = first
        other_bounds = [bounds for _, bounds in self._measure(_MEASURED)]
        bounds = np.array([first_bounds, *other_bounds])  # (images, 2)
        low, high = range_of_set(first_image, (float(bounds.min()), float(bounds.max())))
        log.info("the images' pixel range is %g to %g", low, high)
        return low, high

    def _measure(self, count: int) -> Iterator[tuple[Image.Image, PixelRange]]:
        """Yield the deep images among `count`, with their bounds."""
        for row in np.unique(np.linspace(0, len(self._paths) - 1, count).astype(int)).tolist():
            if self._paths[row].lower().endswith(_NEVER_DEEP):
                continue
            try:
                with decoding(self._paths[row]):
                    image = open_image(self._reader.read(row))
                    if is_deep_grey(image) or is_deep_colour(image):
                        yield image, bounds_of(deep_values(image))
            except UnreadableImageError:  # whoever uses the image will name it
                continue
