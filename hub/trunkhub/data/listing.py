"""What every source gives the resolver: one row an image, and a way to read any row."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Reader(Protocol):
    """Random access to encoded images. It must pickle, and work from threads and forks."""

    def read(self, row: int) -> bytes:
        """Return the file contents of a row, or raise `OSError`."""


@dataclass(frozen=True)
class Listing:
    """A source's images in a stable order. Arrow columns keep a million rows small and shared."""

    reader: Reader
    paths: pa.Array
    """Each row's name within the source."""
    labels: pa.Array
    """Class names; null where an image has none."""
    splits: pa.Array | None = None
    """`train`, `val` or `test`; null where the source does not say."""
    domains: pa.Array | None = None
    groups: pa.Array | None = None
    class_order: tuple[str, ...] | None = None
    """The source's own order of the classes, if it has one."""
    class_sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    name: str | None = None
    """What the source calls itself, where that says more than its path."""


def split_name(word: str) -> str | None:
    """Return the split that a folder or file name stands for, if any."""
    return _SPLIT_NAMES.get(word.strip().lower())


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sort names as timm sorts class folders: without regard to case, and 2 before 10."""
    parts = re.split(r"([0-9]+)", text.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def tidy_name(text: str) -> str:
    """Give one spelling to names that look alike: macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", text).strip()
