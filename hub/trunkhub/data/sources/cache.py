"""Files derived from a source once, and kept in the cache for as long as it is unchanged."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from trunkhub.core.cache import cache_path
from trunkhub.core.files import atomic_write, make_folder

_FORMAT = 1


def derived_path(kind: str, source: Path, variant: str = "") -> Path:
    status = source.stat()
    times = status.st_mtime_ns, status.st_ctime_ns
    identity = (_FORMAT, str(source.resolve()), status.st_size, times, variant)
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    return cache_path(kind, f"{key}.arrow").absolute()


def derive(target: Path, write: Callable[[Path], None]) -> None:
    """Make `target` unless it exists. Of several ranks, one writes while the others wait."""
    if not target.exists():
        with FileLock(make_folder(target.parent) / f"{target.stem}.lock"):
            if not target.exists():
                with atomic_write(target) as tmp:
                    write(tmp)
