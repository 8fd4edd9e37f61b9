"""Files derived from a source once, and kept in the cache for as long as it is unchanged."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from trunkhub.files import cache_dir, make_folder, staged

_FORMAT = 1


def derived_path(kind: str, source: Path, variant: str = "") -> Path:
    status = source.stat()
    identity = (_FORMAT, str(source.resolve()), status.st_size, status.st_mtime_ns, variant)
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    return cache_dir().absolute() / kind / f"{key}.arrow"


def derive(target: Path, write: Callable[[Path], None]) -> None:
    """Make `target` unless it exists. Of several ranks, one writes while the others wait."""
    if not target.exists():
        with FileLock(make_folder(target.parent) / f"{target.stem}.lock"):
            if not target.exists():
                with staged(target) as draft:
                    write(draft)
