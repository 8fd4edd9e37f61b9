"""The cache folder: where it is, what it holds, and doing without it."""

import atexit
import functools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import make_folder

_DEFAULT_GB = 20.0
_HASH = "[0-9a-f]" * 24 + "*"
_HASHED = (_HASH, f"v[0-9]/{_HASH}")  # with or without a folder for the format's version


@dataclass(frozen=True)
class CacheFolder:
    holds: str
    """What is in it, in the words of `trunkhub cache`."""
    cleared: tuple[str, ...] = ()
    """Glob patterns of the entries that trunkhub can make again, and so may remove.

    They are narrow because `$TRUNKHUB_CACHE` may hold a user's own files too.
    """


FOLDERS = {
    "features": CacheFolder("embeddings of images", _HASHED),
    "digests": CacheFolder("hashes of image files", _HASHED),
    "groups": CacheFolder("which images show one object", _HASHED),
    "converted": CacheFolder("models converted from transformers", _HASHED),
    "parquet": CacheFolder("Parquet data, packed for random access", _HASHED),
    "tar": CacheFolder("indexes of tar files", _HASHED),
    "probes": CacheFolder("checkpoints of SGD probes", _HASHED),
    "tensorrt": CacheFolder("engines that TensorRT built", _HASHED),
    "sheets": CacheFolder("contact sheets", _HASHED),
    "locks": CacheFolder("locks on catalog files", ("catalog-*.lock",)),
    "results": CacheFolder("results of models that have no folder"),
    "origins": CacheFolder("where the data of each result lies"),
    "cards": CacheFolder("cards of models that have no folder"),
    "catalogs": CacheFolder("listings of Hub namespaces, for use offline"),
    "datasets": CacheFolder("downloaded data sets"),
    "downloads": CacheFolder("records of complete downloads from the Hub"),
    "checkpoints": CacheFolder("downloaded checkpoints"),
    "benchmarks": CacheFolder("models and files that the benchmarks made"),
}
"""Every folder of the cache. A path in any other is refused, so none goes uncounted."""


def cache_dir() -> Path:
    """Return `$TRUNKHUB_CACHE`, or else `trunkhub` in the user's cache folder."""
    chosen = os.environ.get("TRUNKHUB_CACHE")
    if chosen:
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trunkhub"


def cache_location(folder: str, *parts: str) -> Path:
    """Return a path within one of `FOLDERS`, without creating anything."""
    if folder not in FOLDERS:
        raise KeyError(f"the cache has no folder {folder!r}; add it to FOLDERS")
    return cache_dir().joinpath(folder, *parts)


def cache_path(folder: str, *parts: str) -> Path:
    """Return the place of a file that is needed: a temporary one if the cache cannot take it."""
    path = cache_location(folder, *parts)
    with optional_write():
        if not path.exists():
            make_folder(path.parent)
        return path
    return _temporary_cache(os.getpid()).joinpath(folder, *parts)


def cache_folder(folder: str, *parts: str) -> Path:
    """Return a folder that takes files: a temporary one if the cache's does not."""
    with optional_write():
        return make_folder(cache_location(folder, *parts))
    return make_folder(_temporary_cache(os.getpid()).joinpath(folder, *parts))


@contextmanager
def optional_write() -> Iterator[None]:
    """Go on, with one warning, if the block cannot write to the cache."""
    try:
        yield
    except (OSError, InputError) as error:
        # Without its path and remedy, the cause is the same for every file, and is said once.
        without_path = first_line(error).rpartition(": ")[2]
        cause = without_path.partition(";")[0]
        _warn_once(cache_dir(), cause)


def feature_limit() -> int:
    """Return the most bytes that cached features may take."""
    text = os.environ.get("TRUNKHUB_CACHE_GB") or str(_DEFAULT_GB)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise InputError(f"TRUNKHUB_CACHE_GB={text} must be a number of gigabytes, such as 50")


def trim_features() -> None:
    """Remove the features that were used longest ago, until the rest keep to the limit."""
    room = feature_limit()
    files = _files_within(_removable_entries("features"))
    newest_first = sorted(files, key=lambda pair: -pair[1].st_mtime_ns)
    for file, status in newest_first:
        room -= status.st_size
        is_being_written = file.name.startswith(".")
        if room < 0 and not is_being_written:
            file.unlink(missing_ok=True)


def cache_usage() -> dict[str, int]:
    """Measure the cache.

    Returns:
        The bytes in each of its folders, such as `features`.
    """
    usage = {}
    for name, folder in FOLDERS.items():
        entries = _removable_entries(name) if folder.cleared else [cache_location(name)]
        usage[name] = _total_bytes(entries)
    return usage


def clear_cache() -> int:
    """Remove all that trunkhub can compute again. Results and downloads stay.

    Returns:
        The bytes that were freed.
    """
    entries = [entry for name in FOLDERS for entry in _removable_entries(name)]
    freed = _total_bytes(entries)
    for entry in entries:
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)
    return freed


def _removable_entries(name: str) -> list[Path]:
    folder = cache_location(name)
    return [entry for pattern in FOLDERS[name].cleared for entry in folder.glob(pattern)]


def _total_bytes(entries: Iterable[Path]) -> int:
    return sum(status.st_size for _, status in _files_within(entries))


def _files_within(entries: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    for entry in entries:
        for path in [entry, *entry.rglob("*")]:
            with suppress(FileNotFoundError):  # another process has just removed it
                if path.is_file():
                    yield path, path.stat()


@functools.cache
def _temporary_cache(process: int) -> Path:
    """Make one folder for each process. The argument keeps a fork from sharing its parent's."""
    folder = tempfile.mkdtemp(prefix="trunkhub-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _warn_once(folder: Path, cause: str) -> None:
    message = "cannot write to the cache in %s (%s), so work is not kept; set TRUNKHUB_CACHE"
    log.warning(message, folder, cause)
