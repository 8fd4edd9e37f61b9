"""Image files in class folders, with or without split folders above them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from trunkhub.console import log
from trunkhub.data.listing import Listing, split_name
from trunkhub.errors import InputError, first_line

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
)


@dataclass(frozen=True)
class FileReader:
    root: Path
    paths: pa.Array

    def read(self, row: int) -> bytes:
        return (self.root / self.paths[row].as_py()).read_bytes()


def list_folder(root: Path) -> Listing:
    """List `[split/]class/**/image`. Images outside any class folder have no label."""
    paths = sorted(_walk(root, "", frozenset()))
    if not paths:
        raise InputError(f"{root} holds no images or Parquet files")
    tops = {path.partition("/")[0] for path in paths if "/" in path}
    split_of = {top: split_name(top) for top in tops}
    # One class among others may be called "test" or "train"; its images then lie directly in it.
    has_splits = all(split_of.values()) or any(
        path.count("/") > 1 and split_of[path.partition("/")[0]] == "train" for path in paths
    )
    if has_splits and tops:
        inside = [path for path in paths if "/" in path and split_of[path.partition("/")[0]]]
        if len(inside) < len(paths):
            stray, count = min(set(paths) - set(inside)), len(paths) - len(inside)
            log.warning("left out %d images outside the split folders, such as %s", count, stray)
        paths = inside
        splits = [split_of[path.partition("/")[0]] for path in paths]
        below = [path.partition("/")[2] for path in paths]
    else:
        splits, below = [None] * len(paths), paths
    labels = [path.partition("/")[0] if "/" in path else None for path in below]
    try:
        names = pa.array(paths, pa.large_string())
    except UnicodeEncodeError as error:
        raise InputError(
            f"the name of {error.object!r} in {root} is not UTF-8; rename it"
        ) from None
    return Listing(
        FileReader(root.absolute(), names),
        names,
        pa.array(labels, pa.string()),
        pa.array(splits, pa.string()),
    )


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Yield the relative path of each image, following links but not their cycles."""
    if (real := folder.resolve()) in ancestors:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"cannot list {folder}: {first_line(error)}") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            yield prefix + entry.name
