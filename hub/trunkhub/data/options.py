"""The options of `pack_data`."""

from typing import Annotated, TypedDict

from trunkhub.core.keywords import Keyword


class PackOptions(TypedDict, total=False):
    """The keyword arguments of `pack_data`."""

    size: Annotated[int | None, Keyword(None, metavar="PIXELS")]
    """Shrink images whose shorter side exceeds this many pixels. Images in lossy formats become
    JPEG, and the others PNG. Default: no resizing."""
    quality: Annotated[int, Keyword(90)]
    """The JPEG quality of resized images, from 1 to 100."""
    skip_unreadable: Annotated[bool, Keyword(False)]
    """Leave out unreadable images with a warning, instead of failing."""
