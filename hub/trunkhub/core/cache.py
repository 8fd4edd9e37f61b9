"""The cache folder: where it is, what it holds, and doing without it."""

import atexit
import functools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import make_folder

REMADE = {
    "features": "embeddings of images",
    "digests": "hashes of image files",
    "groups": "which images show one object",
    "converted": "models converted from transformers",
    "parquet": "Parquet data, packed for random access",
    "tar": "indexes of tar files",
    "probes": "checkpoints of SGD probes",
    "tensorrt": "engines that TensorRT built",
    "sheets": "contact sheets",
}
"""The folders that `clear_cache` empties, as trunkhub can make them again."""
KEPT = {
    "results": "results of models that have no folder",
    "datasets": "downloaded data sets",
    "checkpoints": "downloaded checkpoints",
}
_DEFAULT_GB = 20.0
_HASH = "[0-9a-f]" * 24 + "*"


def cache_dir() -> Path:
    """Return `$TRUNKHUB_CACHE`, or else `trunkhub` in the user's cache folder."""
    if chosen := os.environ.get("TRUNKHUB_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trunkhub"


def cache_path(*parts: str) -> Path:
    """Return the place of a file that is needed: a temporary one if the cache cannot take it."""
    path = cache_dir().joinpath(*parts)
    with optional_write():
        if not path.exists():
            make_folder(path.parent)
        return path
    return _temporary(os.getpid()).joinpath(*parts)


def cache_folder(*parts: str) -> Path:
    """Return a folder that takes files: a temporary one if the cache's does not."""
    with optional_write():
        return make_folder(cache_dir().joinpath(*parts))
    return make_folder(_temporary(os.getpid()).joinpath(*parts))


@contextmanager
def optional_write() -> Iterator[None]:
    """Go on, with one warning, if the block cannot write to the cache."""
    try:
        yield
    except (OSError, InputError) as error:
        _warn_once(cache_dir(), first_line(error).rpartition(": ")[2].partition(";")[0])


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
    files = _files(_own("features"))
    for file, status in sorted(files, key=lambda pair: -pair[1].st_mtime_ns):
        if (room := room - status.st_size) < 0 and not file.name.startswith("."):
            file.unlink(missing_ok=True)


def cache_usage() -> dict[str, int]:
    """Measure the cache.

    Returns:
        The bytes in each of its folders, such as `features`.
    """
    paths = {name: _own(name) for name in REMADE} | {name: [cache_dir() / name] for name in KEPT}
    return {name: sum(status.st_size for _, status in _files(paths[name])) for name in paths}


def clear_cache() -> int:
    """Remove all that trunkhub can compute again. Results and downloads stay.

    Returns:
        The bytes that were freed.
    """
    usage = cache_usage()
    for path in chain.from_iterable(map(_own, REMADE)):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return sum(usage[name] for name in REMADE)


def _own(name: str) -> list[Path]:
    """List a folder's entries that are named by a hash. `$TRUNKHUB_CACHE` may hold other files."""
    folder = cache_dir() / name
    return [*folder.glob(_HASH), *folder.glob(f"v[0-9]/{_HASH}")]


def _files(paths: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    for path in chain.from_iterable([path, *path.rglob("*")] for path in paths):
        with suppress(FileNotFoundError):  # another process has just removed it
            if path.is_file():
                yield path, path.stat()


@functools.cache
def _temporary(process: int) -> Path:
    folder = tempfile.mkdtemp(prefix="trunkhub-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _warn_once(folder: Path, cause: str) -> None:
    message = "cannot write to the cache in %s (%s), so work is not kept; set TRUNKHUB_CACHE"
    log.warning(message, folder, cause)
