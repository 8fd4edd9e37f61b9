"""The finished parts of an embedding job, kept in a hidden folder beside its output."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import atomic_write, make_folder, write_text
from trunkhub.data.dataset import ImageSet
from trunkhub.data.digests import Digests
from trunkhub.formats.versions import read_json
from trunkhub_export.arrays import Floats
from trunkhub_export.embedding.table import EmbeddingsInfo

PART_SIZE = 512
"""Images in a part: the most work that one process loses to an interruption."""


@dataclass(frozen=True)
class Parts:
    folder: Path
    images: ImageSet
    size: int

    @cached_property
    def digests(self) -> Digests:
        """Taken once, before any image is decoded, so that a later edit shows at a resume."""
        return self.images.digests()

    def starts(self) -> range:
        """Return the first image of each part, which also names it."""
        return range(0, len(self.images), self.size)

    def rows(self, start: int) -> NDArray[np.int64]:
        return np.arange(start, min(start + self.size, len(self.images)))

    def missing(self, *, allow_gaps: bool = False) -> list[int]:
        """Return the parts that are absent, damaged, or made from images that have changed.

        Unless `allow_gaps`, so are those that left an unreadable image out.
        """
        return [start for start in self.starts() if not self._is_done(start, allow_gaps)]

    def write(self, start: int, rows: NDArray[np.integer], features: Floats) -> None:
        with atomic_write(self._file(start)) as tmp:
            np.savez(tmp, rows=rows, features=features, digests=self.digests[self.rows(start)])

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
        with self._file(start).open("rb") as stream:
            return np.load(stream)[name]

    def _is_done(self, start: int, allow_gaps: bool) -> bool:
        try:
            self._read(start, "features")  # which checks its CRC
            kept = self._read(start, "rows")
            if len(kept) < len(self.rows(start)) and not allow_gaps:
                return False
            return np.array_equal(self._read(start, "digests"), self.digests[self.rows(start)])
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return False

    def _file(self, start: int) -> Path:
        return self.folder / f"{start:012}.npz"


@contextmanager
def open_parts(
    out: Path, info: EmbeddingsInfo, images: ImageSet, overwrite: bool
) -> Iterator[Parts]:
    """Yield the parts that this same job left, if any, and remove them if the block succeeds."""
    folder = make_folder(out.with_name(f".{out.name}.parts"))
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is writing {out}; wait for it, or stop it") from None
    try:
        parts = Parts(folder, images, PART_SIZE)
        # Contents are left to each part, so that fixing one image keeps the work on the others.
        job = {**info.job(), "data": _hash_paths(images), "part_size": parts.size}
        pixel_range = images.range_for()
        if pixel_range:
            job["pixel_range"] = list(pixel_range)
        _claim(parts, job, out, overwrite)
        yield parts
        parts.discard()
    finally:
        lock.release()
        if not any(folder.glob("[!.]*.npz")):
            shutil.rmtree(folder, ignore_errors=True)


def _hash_paths(images: ImageSet) -> str:
    digest = hashlib.sha256()
    for index in range(len(images)):
        digest.update(images.path(index).encode() + b"\0")
    return digest.hexdigest()


def _claim(parts: Parts, job: dict[str, Any], out: Path, overwrite: bool) -> None:
    """Keep the folder's parts if they are of this job. Otherwise the job needs it empty."""
    record = parts.folder / "job.json"
    with suppress(InputError):
        if read_json(record) == job:
            return
    if any(parts.folder.glob("[!.]*.npz")):
        if not overwrite:
            raise InputError(
                f"{out} was begun with another model, data or options; repeat that command to "
                f"finish it, or add {as_option('overwrite', True)} to start again"
            )
        log.info("Discarding the unfinished work on %s", out)
        parts.discard()
    write_text(record, json.dumps(job))
