"""Readers that return one row's image file. None keeps a file open, so all are fork-safe."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunkhub.data.images import check_file_size, read_file
from trunkhub.data.listing import Paths, tidy_name

Statuses = Iterator[tuple[str, os.stat_result | None]]
"""Where each image lies, and the status of the file that holds it."""


@dataclass(frozen=True)
class FileReader:
    root: str
    paths: Paths

    def read(self, row: int) -> bytes:
        # Not pathlib, which interns every part of every path that it sees.
        path = os.path.join(self.root, self.paths[row])  # noqa: PTH118
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            check_file_size(os.fstat(stream.fileno()).st_size)
            return stream.read()

    def take(self, rows: NDArray[np.int64]) -> "FileReader":
        return replace(self, paths=self.paths[rows])

    @property
    def home(self) -> str:
        return self.root

    def stat(self, rows: NDArray[np.int64]) -> Statuses:
        for start in range(0, len(rows), 65536):
            for name in self.paths[rows[start : start + 65536]].tolist():
                yield name, _status(os.path.join(self.root, name))  # noqa: PTH118


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None


class ListedFileReader(FileReader):
    """A file reader that ignores case and accent encoding in names, as Windows and macOS do."""

    def read(self, row: int) -> bytes:
        try:
            return super().read(row)
        except FileNotFoundError:
            return read_file(find_file(Path(self.root), self.paths[row]))


def find_file(root: Path, name: str) -> Path:
    """Join a name to `root`, fixing a part's case and accents where exactly one entry matches."""
    path = root
    for part in Path(name).parts:
        try:
            spellings = [] if (path / part).exists() else _spellings(path).get(folded(part), [])
        except (OSError, ValueError):
            return root / name
        path /= spellings[0] if len(spellings) == 1 else part
    return path


@functools.lru_cache(maxsize=4096)
def _spellings(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for entry in folder.iterdir():
        names.setdefault(folded(entry.name), []).append(entry.name)
    return names


def folded(name: str) -> str:
    """Normalise a name's case and accents, so that two spellings of it compare equal."""
    return name.strip().lower() if name.isascii() else tidy_name(name).casefold()


@dataclass(frozen=True)
class SpanReader:
    """Reads byte ranges from shards. Unlike a memory map, it does not grow a worker's memory."""

    files: tuple[str, ...]
    spans: NDArray[np.int64]
    """Each row's file number, offset and length."""

    @classmethod
    def over(cls, spans: Sequence[tuple[Path, NDArray[np.int64]]]) -> "SpanReader":
        """Join the (offset, length) rows of several files."""
        parts = [np.insert(part, 0, number, axis=1) for number, (_, part) in enumerate(spans)]
        return cls(tuple(str(file) for file, _ in spans), np.concatenate(parts))

    def read(self, row: int) -> bytes:
        number, offset, length = self.spans[row].tolist()
        check_file_size(length)
        with open(self.files[number], "rb", buffering=0) as stream:  # noqa: PTH123
            stream.seek(offset)
            contents = stream.read(length)
        if len(contents) < length:
            raise OSError(f"its shard {self.files[number]} has been cut short")
        return contents

    def take(self, rows: NDArray[np.int64]) -> "SpanReader":
        return replace(self, spans=self.spans[rows])

    @property
    def home(self) -> str:
        return self.files[0]

    def stat(self, rows: NDArray[np.int64]) -> Statuses:
        statuses = [_status(file) for file in self.files]
        for number, offset, length in map(np.ndarray.tolist, self.spans[rows]):
            yield f"{self.files[number]} {offset} {length}", statuses[number]


@dataclass(frozen=True)
class PixelReader:
    """Gives each image of an (N, H, W, 3) array as a PPM file, which is a header and the pixels."""

    pixels: NDArray[np.uint8]

    def read(self, row: int) -> bytes:
        _, height, width, _ = self.pixels.shape
        return b"P6 %d %d 255\n" % (width, height) + self.pixels[row].tobytes()

    def take(self, rows: NDArray[np.int64]) -> "PixelReader":
        return replace(self, pixels=self.pixels[rows])
