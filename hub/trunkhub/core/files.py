"""Writes that leave no half file behind, and replace nothing that trunkhub did not write."""

import errno
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trunkhub.core.errors import InputError, first_line

PathLike = str | os.PathLike[str]
OverwriteCheck = Callable[[Path], object]

_DRAFT_LOCK = re.compile(r"\.draft-[0-9a-f]{12}\.lock")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def make_folder(folder: Path) -> Path:
    """Create `folder` if it is missing, and check that it takes files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"cannot create the folder {folder}: a file is in its way") from None
    except OSError as error:
        raise InputError(f"cannot create the folder {folder}: {first_line(error)}") from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"the folder {folder} is not writable; choose another")
    return folder


def output_file(out: PathLike, *suffixes: str, guard: OverwriteCheck | None = None) -> Path:
    """Check an output file's name before any long work that would end in writing it."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / ('out' + suffixes[0])}")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}")
    if guard:
        guard(path)
    return path


def replacing_only(
    kind: str, is_ours: Callable[[Path], object], remedy: str = "remove it"
) -> OverwriteCheck:
    """Return a check that refuses to overwrite any file but one that `is_ours` recognises."""

    def guard(path: Path) -> None:
        if path.is_file() and path.stat().st_size:
            with suppress(Exception):  # a stranger's file can make a reader fail in any way
                if is_ours(path):
                    return
            raise InputError(f"{path} exists and is not {kind}; choose another name, or {remedy}")

    return guard


page_guard = replacing_only(
    "a page that trunkhub wrote",
    lambda path: re.search(r" · trunkhub \w+</title>", path.read_text(encoding="utf-8")),
)


@contextmanager
def draft(folder: Path, suffix: str) -> Iterator[Path]:
    """Yield a temporary name in `folder`. A lock tells it from one that a killed process left."""
    from filelock import FileLock

    remove_dead_drafts(folder)
    lock = folder / f".draft-{secrets.token_hex(6)}.lock"
    try:
        with FileLock(lock):
            yield lock.with_suffix(suffix)
    finally:
        _remove(lock.with_suffix(suffix), lock)


@contextmanager
def atomic_write(target: Path, guard: OverwriteCheck | None = None) -> Iterator[Path]:
    """Yield a temporary name beside `target`, and rename it to `target` if the block succeeds.

    The block creates a file or a folder there. A file replaces an older one, if `guard` then lets
    it; a folder must be new.
    """
    make_folder(target.parent)
    try:
        with draft(target.parent, target.suffix) as tmp:
            yield tmp
            _flush_to_disk(tmp)
            if guard:
                guard(target)  # another process may have taken the name meanwhile
            tmp.replace(target)
    except Exception as error:
        # safetensors, Arrow and torch each wrap the cause in an error of their own.
        for code in _NO_ROOM:
            if os.strerror(code) in f"{error} {error.__context__}":
                raise OSError(code, os.strerror(code), str(target)) from error
        raise


def _flush_to_disk(path: Path) -> None:
    """Sync a file or a folder's files, or a power cut after the rename could leave them empty."""
    files = path.rglob("*") if path.is_dir() else [path]
    for file in files:
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


def write_text(target: Path, text: str, guard: OverwriteCheck | None = None) -> None:
    """Replace `target` with UTF-8 `text` in one step."""
    with atomic_write(target, guard) as tmp:
        tmp.write_text(text, encoding="utf-8", newline="\n")


def remove_dead_drafts(folder: Path) -> None:
    """Remove what killed processes were writing in a folder."""
    from filelock import FileLock

    for lock in folder.glob(".draft-*.lock"):
        with suppress(OSError):  # such as the timeout of a lock that is held
            drafts = [path for path in folder.glob(f"{lock.stem}*") if path != lock]
            # A new lock without a draft may be about to be taken.
            if _DRAFT_LOCK.fullmatch(lock.name) and (
                drafts or time.time() - lock.stat().st_mtime > 60
            ):
                # Taking the lock succeeds only if its writer is dead.
                FileLock(lock).acquire(blocking=False).lock.release()
                _remove(*drafts, lock)


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
