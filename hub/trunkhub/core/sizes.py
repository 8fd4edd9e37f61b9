"""An input's size, and how an image is fitted to it. The CLI's help imports this: no libraries."""

import operator
import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

from trunkhub.core.errors import InputError, as_option, suggest

Size = int | tuple[int, int]
"""A square's side, or (height, width)."""
SizeLike = int | Sequence[int] | str
"""A side, a height and a width, or text such as `224` or `448x112`."""
CropMode = Literal["center", "squash", "border"]


def as_size(given: SizeLike) -> Size:
    parts: Any = given if isinstance(given, Sequence) else [given]
    try:
        if isinstance(given, str):
            parts = [int(part) for part in re.split("[x,]", given.lower().strip("[]() "))]
        numbers = [operator.index(part) for part in parts]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) not in (1, 2):
        raise InputError(
            f"{as_option('image_size')} {given} is neither a side nor HEIGHTxWIDTH, such as 448x112"
        )
    if min(numbers) < 1:
        raise InputError(f"{as_option('image_size')} {given} must be positive")
    return numbers[0] if numbers[0] == numbers[-1] else (numbers[0], numbers[1])


def sides(size: Size) -> tuple[int, int]:
    return size if isinstance(size, tuple) else (size, size)


def size_in_words(size: Size) -> str:
    return "{}x{}".format(*size) if isinstance(size, tuple) else str(size)


def check_crop_mode(mode: str | None) -> None:
    if mode not in (None, *get_args(CropMode)):
        raise InputError(f"unknown crop mode {mode!r}; {suggest(str(mode), get_args(CropMode))}")
