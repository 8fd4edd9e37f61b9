"""Writes that never leave half a file, and the place of the cache."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trunkhub.errors import InputError, first_line

PathLike = str | os.PathLike[str]


def cache_dir() -> Path:
    """Return `$TRUNKHUB_CACHE`, or else `trunkhub` in the user's cache folder."""
    if chosen := os.environ.get("TRUNKHUB_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trunkhub"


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


def output_file(out: PathLike, *suffixes: str) -> Path:
    """Check an output file's name before any long work that would end in writing it."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / ('out' + suffixes[0])}")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}")
    return path


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a temporary name beside `target`, and rename it to `target` if the block succeeds.

    The block creates a file or a folder there. A file replaces an older one; a folder must be new.
    """
    draft = make_folder(target.parent) / f".draft-{secrets.token_hex(6)}{target.suffix}"
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())  # or a power cut could leave the new name empty
        draft.replace(target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    """Replace `target` with UTF-8 `text` in one step."""
    with staged(target) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
