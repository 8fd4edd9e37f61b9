"""An image's identity: the hash of its file. An unchanged file is not read a second time."""

import hashlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.cache import cache_location, optional_write
from trunkhub.core.console import progress
from trunkhub.core.files import atomic_write
from trunkhub.data.listing import Reader
from trunkhub.data.sources.readers import FileReader, SpanReader

Digests = NDArray[np.bytes_]
"""The first 16 bytes of each file's SHA-256; zeros for a file that cannot be read."""

FORMAT = 1
_SETTLED_SECONDS = 3.0  # within a tick of the file system's clock, a second edit leaves no trace
_ROWS_IN_A_TASK = 512


def digests_of(reader: Reader, rows: NDArray[np.int64]) -> Digests:
    """Hash the files of these rows, or look them up by their place, size and times."""
    if not isinstance(reader, FileReader | SpanReader):  # Other readers hold no files on disk.
        return _hash_files(reader, rows)
    stamps = np.fromiter(_stamps(reader, rows), "S16", len(rows))
    name = hashlib.sha256(repr(reader.home).encode()).hexdigest()[:32]
    path = cache_location("digests", f"v{FORMAT}", f"{name}.npy")

    # The cache has shape (2, files): the stamps in ascending order, and below them their digests.
    cached = np.zeros((2, 1), "S16")
    with suppress(OSError, ValueError, EOFError):
        cached = np.load(path)
    positions = np.searchsorted(cached[0], stamps).clip(max=cached.shape[1] - 1)
    digests = cached[1, positions]

    missing = np.flatnonzero((cached[0, positions] != stamps) | (stamps == b""))
    digests[missing] = _hash_files(reader, rows[missing])

    # A file without a stamp, or one that could not be read, is hashed again next time.
    new = missing[(stamps[missing] != b"") & (digests[missing] != b"")]
    if len(new):
        cached = np.hstack([cached, [stamps[new], digests[new]]])
        with optional_write(), atomic_write(path) as tmp:
            np.save(tmp, cached[:, np.argsort(cached[0])])
    return digests


def _stamps(reader: FileReader | SpanReader, rows: NDArray[np.int64]) -> Iterator[bytes]:
    """Yield a hash of each file's location, size and times; empty if it is gone or just changed.

    The change time shows even an edit that keeps the size and the modification time.
    """
    settled = time.time() - _SETTLED_SECONDS
    for place, status in reader.stat(rows):
        if status is None or status.st_ctime > settled:
            yield b""
        else:
            text = f"{place!r} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            yield hashlib.blake2b(text.encode(), digest_size=16).digest()


def _hash_files(reader: Reader, rows: NDArray[np.int64]) -> Digests:
    def digest(row: int) -> bytes:
        try:
            return hashlib.sha256(reader.read(row)).digest()[:16]
        except OSError:
            return b""

    def task(start: int) -> list[bytes]:
        return [digest(row) for row in rows[start : start + _ROWS_IN_A_TASK].tolist()]

    digests = np.zeros(len(rows), "S16")
    starts = range(0, len(rows), _ROWS_IN_A_TASK)
    pool = ThreadPoolExecutor(8)
    try:
        with progress("Hashing", len(rows), show=len(starts) > 1) as advance:
            for start, hashed in zip(starts, pool.map(task, starts), strict=True):
                digests[start : start + len(hashed)] = hashed
                advance(len(hashed))
    finally:
        pool.shutdown(cancel_futures=True)
    return digests
