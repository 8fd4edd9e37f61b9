"""The ways of fetching one row's image file. None keeps a file open, so all survive a fork."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trunkhub.data.listing import tidy_name


@dataclass(frozen=True)
class FileReader:
    root: str
    paths: pa.Array | pa.ChunkedArray

    def read(self, row: int) -> bytes:
        # Not pathlib, which interns every part of every path that it sees.
        path = os.path.join(self.root, self.paths[row].as_py())  # noqa: PTH118
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.read()


class ListedFileReader(FileReader):
    """Also finds a file by a name that Windows or macOS would take for the same as its own."""

    def read(self, row: int) -> bytes:
        try:
            return super().read(row)
        except FileNotFoundError:
            return find_file(Path(self.root), self.paths[row].as_py()).read_bytes()


def find_file(root: Path, name: str) -> Path:
    """Join a name to `root`, mending the case and accents of parts that one entry alone matches."""
    path = root
    for part in Path(name).parts:
        try:
            found = [] if (path / part).exists() else _spellings(path).get(_folded(part), [])
        except OSError:
            return root / name
        path /= found[0] if len(found) == 1 else part
    return path


@functools.lru_cache(maxsize=4096)
def _spellings(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for entry in folder.iterdir():
        names.setdefault(_folded(entry.name), []).append(entry.name)
    return names


def _folded(name: str) -> str:
    return tidy_name(name).casefold()


@dataclass(frozen=True)
class SpanReader:
    """Reads a run of bytes from a shard. Unlike a map's pages, these do not add up in a worker."""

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
        with open(self.files[number], "rb", buffering=0) as stream:  # noqa: PTH123
            stream.seek(offset)
            contents = stream.read(length)
        if len(contents) < length:
            raise OSError(f"its shard {self.files[number]} has been cut short")
        return contents


@dataclass(frozen=True)
class ColumnReader:
    contents: pa.ChunkedArray

    def read(self, row: int) -> bytes:
        return self.contents[row].as_py() or b""


@dataclass(frozen=True)
class PixelReader:
    """Gives each image of an (N, H, W, 3) array as a PPM file, which is a header and the pixels."""

    pixels: NDArray[np.uint8]

    def read(self, row: int) -> bytes:
        _, height, width, _ = self.pixels.shape
        return b"P6 %d %d 255\n" % (width, height) + self.pixels[row].tobytes()
