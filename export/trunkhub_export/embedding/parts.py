"""The finished parts of an embedding job, kept in a hidden folder beside its output."""

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from trunkhub.console import log
from trunkhub.errors import InputError, TrunkhubError
from trunkhub.files import make_folder, staged, write_text
from trunkhub.formats.versions import read_json
from trunkhub_export.embedding.table import EmbeddingsInfo
from trunkhub_export.metadata import Floats

PART_SIZE = 512
"""Images in a part: the most work that one process loses to an interruption."""


@dataclass(frozen=True)
class Parts:
    folder: Path
    total: int
    """The number of images."""
    size: int

    def starts(self) -> range:
        """Return the first image of each part, which also names it."""
        return range(0, self.total, self.size)

    def rows(self, start: int) -> NDArray[np.int64]:
        return np.arange(start, min(start + self.size, self.total))

    def missing(self) -> list[int]:
        return [start for start in self.starts() if not self._file(start).exists()]

    def write(self, start: int, rows: NDArray[np.int64], features: Floats) -> None:
        with staged(self._file(start)) as draft:
            np.savez(draft, rows=rows, features=features)

    def count(self) -> int:
        """Count the rows of the finished job, which leave out skipped images."""
        return sum(len(self._read(start, "rows")) for start in self.starts())

    def discard(self) -> None:
        for file in self.folder.glob("*.npz"):
            file.unlink()

    def __iter__(self) -> Iterator[tuple[NDArray[np.int64], Floats]]:
        for start in self.starts():
            yield self._read(start, "rows"), self._read(start, "features")

    def _read(self, start: int, name: str) -> NDArray[Any]:
        try:
            with self._file(start).open("rb") as stream:
                return np.load(stream)[name]
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            self._file(start).unlink()
            raise TrunkhubError(
                f"{self._file(start)} was damaged; repeat the command to compute it again"
            ) from error

    def _file(self, start: int) -> Path:
        return self.folder / f"{start:012}.npz"


@contextmanager
def open_parts(out: Path, info: EmbeddingsInfo, total: int, overwrite: bool) -> Iterator[Parts]:
    """Yield the parts that this same job left, if any, and remove them if the block succeeds."""
    folder = make_folder(out.with_name(f".{out.name}.parts"))
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is writing {out}; wait for it, or stop it") from None
    try:
        parts = Parts(folder, total, PART_SIZE)
        _claim(parts, {**info.identity(), "part_size": parts.size}, out, overwrite)
        yield parts
        parts.discard()
    finally:
        lock.release()
        if not any(folder.glob("[!.]*.npz")):
            shutil.rmtree(folder, ignore_errors=True)


def _claim(parts: Parts, job: dict[str, Any], out: Path, overwrite: bool) -> None:
    record = parts.folder / "job.json"
    with suppress(InputError):
        if read_json(record) == job:
            return
    if any(parts.folder.glob("[!.]*.npz")):
        if not overwrite:
            raise InputError(
                f"{out} was begun with another model, data or options; repeat that command to "
                "finish it, or add --overwrite to start again"
            )
        log.info("Discarding the unfinished work on %s", out)
        parts.discard()
    write_text(record, json.dumps(job))
