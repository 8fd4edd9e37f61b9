"""The interface between sources and the resolver: one row for each image, and a row reader."""

import posixpath
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.data.names import Names

Paths = NDArray[Any]
"""An array of NumPy strings, which keeps a million paths small, and shared after a fork."""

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


class SourceReader(Reader, Protocol):
    """The reader of a source, some of whose rows may have to be left out."""

    def take(self, rows: NDArray[np.int64]) -> "SourceReader":
        """Return a reader of these rows alone."""


@dataclass(frozen=True)
class Listing:
    """A source's images in a stable order, and what it says about each."""

    reader: SourceReader
    paths: Paths
    """Each row's name within the source."""
    columns: Mapping[str, Names] = field(default_factory=dict)
    """By role: `label`, `split`, `domain`, `group`, and any that start with IDENTIFIER."""
    class_order: tuple[str, ...] | None = None
    """The source's own order of the classes, if it has one."""
    class_sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    name: str | None = None
    """What the source calls itself, where that says more than its path."""
    pixel_range: tuple[float, float] | None = None

    @property
    def labels(self) -> Names:
        return self.column("label")

    @property
    def splits(self) -> Names:
        """One of SPLITS, or NO_SPLIT; blank where the source does not say."""
        return self.column("split")

    def column(self, role: str) -> Names:
        return self.columns.get(role, Names.repeated(None, len(self.paths)))

    def columns_under(self, prefix: str) -> dict[str, Names]:
        """Return the columns whose roles start with `prefix`, by the headings that follow it."""
        return {
            role.removeprefix(prefix): names
            for role, names in self.columns.items()
            if role.startswith(prefix)
        }

    def with_columns(self, **columns: Names) -> "Listing":
        return replace(self, columns={**self.columns, **columns})

    def with_note(self, note: str) -> "Listing":
        return replace(self, notes=(*self.notes, note))

    def take(self, rows: NDArray[np.int64]) -> "Listing":
        columns = {role: names.take(rows) for role, names in self.columns.items()}
        return replace(self, reader=self.reader.take(rows), paths=self.paths[rows], columns=columns)


def split_name(word: str) -> str | None:
    """Return the split that a folder or file name stands for, if any."""
    return _SPLIT_NAMES.get(unicodedata.normalize("NFKC", word).strip().lower())


def split_within(name: str) -> str | None:
    """Return the split that words of a name such as `data/train-00001.parquet` agree on, if any.

    The innermost part of a path that names a split decides.
    """
    for part in reversed(name.split("/")):
        named = set(filter(None, map(split_name, re.findall(r"[a-zA-Z]+", part))))
        if named:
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
    config_folders = set()
    for name in names:
        if split_within(name) == "train":
            folder = posixpath.dirname(name)
            if split_within(posixpath.basename(folder)):
                folder = posixpath.dirname(folder)
            config_folders.add(folder)
    if len(config_folders) > 1:
        listed = ", ".join(sorted(folder or "." for folder in config_folders))
        raise InputError(f"{source} holds several data sets; add one of the folders {listed}")


def as_paths(paths: Sequence[str] | NDArray[Any]) -> Paths:
    return np.array(paths, np.dtypes.StringDType())


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sort names as timm sorts class folders: without regard to case, and 2 before 10."""
    parts = re.split(r"([0-9]+)", text.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def tidy_name(text: str) -> str:
    """Normalise a name: compose accents (macOS separates them) and drop invisible spaces."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).strip()
