"""The interface between sources and the resolver: one row for each image, and a row reader."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from trunkhub.console import log
from trunkhub.errors import InputError

COLUMNS = ("path", "label", "split", "domain", "group")
IDENTIFIER = "id:"
"""Starts the name of a further column, such as `id:patient`, that may give the groups."""
SPLITS = ("train", "val", "test")
NO_SPLIT = "none"
"""Marks an image that `embed` sees, but that is neither trained on nor scored."""

# Non-breaking and zero-width spaces.
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")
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
    identifiers: Mapping[str, pa.Array] = field(default_factory=dict)
    """Columns such as `patient`, by heading, which may give the groups."""
    class_order: tuple[str, ...] | None = None
    """The source's own order of the classes, if it has one."""
    class_sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    name: str | None = None
    """What the source calls itself, where that says more than its path."""
    pixel_range: tuple[float, float] | None = None

    @classmethod
    def of(cls, reader: Reader, table: pa.Table, **facts: Any) -> "Listing":
        """Build a listing from a table that has the COLUMNS, and perhaps identifiers."""
        paths, labels, splits, domains, groups = (
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for column in table.select(COLUMNS).columns
        )
        identifiers = {
            name.removeprefix(IDENTIFIER): table[name].combine_chunks()
            for name in table.column_names
            if name.startswith(IDENTIFIER)
        }
        return cls(reader, paths, labels, splits, domains, groups, identifiers, **facts)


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


def splits_of_files(names: Sequence[str]) -> list[str | None]:
    """Return each shard's split. Beside named splits, others such as `extra` are not used."""
    splits = [split_within(name) for name in names]
    if not any(splits) or all(splits):
        return splits
    log.warning("%s names no split, so it is not trained on or scored", names[splits.index(None)])
    return [split or NO_SPLIT for split in splits]


def check_one_set(names: Sequence[str], source: object) -> None:
    """Refuse shards of several configurations, which repeat their splits in different folders."""
    homes = set()
    for name in names:
        if split_within(name) == "train":
            home = posixpath.dirname(name)
            homes.add(posixpath.dirname(home) if split_within(posixpath.basename(home)) else home)
    if len(homes) > 1:
        listed = ", ".join(sorted(home or "." for home in homes))
        raise InputError(f"{source} holds several data sets; add one of the folders {listed}")


def texts(values: Iterable[str | None]) -> pa.Array:
    """Make an Arrow string column."""
    return pa.array(values, pa.large_string())


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sort names as timm sorts class folders: without regard to case, and 2 before 10."""
    parts = re.split(r"([0-9]+)", text.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def tidy_name(text: str) -> str:
    """Normalise a name: compose accents (macOS separates them) and drop invisible spaces."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).strip()
