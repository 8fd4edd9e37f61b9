"""What every source gives the resolver: one row an image, and a way to read any row."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

COLUMNS = ("path", "label", "split", "domain", "group")
SPLITS = ("train", "val", "test")
NO_SPLIT = "none"
"""Marks an image that `embed` sees, but that is neither trained on nor scored."""

_INVISIBLE = str.maketrans(
    "\u00a0\u202f", "  ", "\u200b\ufeff"
)  # unbreakable and zero-width spaces
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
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
    labels: pa.Array | None
    """Class names; null where an image has none."""
    splits: pa.Array | None = None
    """One of SPLITS, or NO_SPLIT; null where the source does not say."""
    domains: pa.Array | None = None
    groups: pa.Array | None = None
    class_order: tuple[str, ...] | None = None
    """The source's own order of the classes, if it has one."""
    class_sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    name: str | None = None
    """What the source calls itself, where that says more than its path."""

    @classmethod
    def of(cls, reader: Reader, table: pa.Table, **facts: Any) -> "Listing":
        """Take the rows from a table that has the COLUMNS."""
        paths, labels, splits, domains, groups = (
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for column in table.select(COLUMNS).columns
        )
        return cls(reader, paths, labels, splits, domains, groups, **facts)


def split_name(word: str) -> str | None:
    """Return the split that a folder or file name stands for, if any."""
    return _SPLIT_NAMES.get(unicodedata.normalize("NFKC", word).strip().lower())


def split_within(name: str) -> str | None:
    """Return the split that words of a name such as `data/train-00001.parquet` agree on, if any.

    The innermost part of a path that names a split decides.
    """
    for part in reversed(name.split("/")):
        if named := set(filter(None, map(split_name, re.findall(r"[a-zA-Z]+", part)))):
            return named.pop() if len(named) == 1 else None
    return None


def texts(values: Iterable[str | None]) -> pa.Array:
    """Make a column of names."""
    return pa.array(values, pa.large_string())


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sort names as timm sorts class folders: without regard to case, and 2 before 10."""
    parts = re.split(r"([0-9]+)", text.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def tidy_name(text: str) -> str:
    """Give one spelling to names that look alike, such as macOS's with separate accents."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).strip()
