"""One walk through a folder, which finds its images and the files that may list or hold others."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import read_schema

from trunkhub.console import log
from trunkhub.data.images import IMAGE_SUFFIXES, has_image_signature
from trunkhub.data.listing import texts
from trunkhub.errors import InputError, first_line
from trunkhub.formats.rows import SUFFIXES, holds_predictions

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_CONTAINERS = (".parquet", ".tar", *TABLE_SUFFIXES)
_SIDECARS = (".txt", ".xml", ".json", ".cls", ".mat", ".npy", ".md")
_OUTPUT_FOLDERS = (
    ("run.json", "recipe.yaml"),
    ("fit.json", ".lock"),
    ("config.json", "model.safetensors"),
    ("summary.json", "table.md"),
    ("trunkhub-data.json",),
    ("gallery.sqlite",),
)
_UNSUPPORTED = (".svg", ".jxl", ".exr", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf")


@dataclass(frozen=True)
class Tree:
    images: pa.Array
    """Relative paths, sorted within each folder."""
    containers: list[Path]
    """Parquet files, tar files and manifests."""

    def ending(self, *suffixes: str) -> list[Path]:
        return [file for file in self.containers if file.suffix.lower() in suffixes]


def is_hidden(name: str) -> bool:
    """Tell the files and folders that systems and tools leave among images."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def subfolders(folder: Path) -> list[Path]:
    return [
        Path(entry.path) for entry in _entries(folder) if entry.is_dir() and not _is_output(entry)
    ]


def _is_output(folder: os.DirEntry[str]) -> bool:
    """Tell a run, model, study, pack or gallery, whose pictures and tables are not the data."""
    marks = ((f"{folder.path}/{name}" for name in names) for names in _OUTPUT_FOLDERS)
    return any(all(map(os.path.isfile, paths)) for paths in marks)


def _is_output_table(path: Path) -> bool:
    with suppress(OSError, pa.ArrowException):
        if path.suffix.lower() == ".parquet" and b"trunkhub" in (read_schema(path).metadata or {}):
            return True
        return path.suffix.lower() in SUFFIXES and holds_predictions(path)
    return False


def _is_split_list(name: str) -> bool:
    return (
        re.fullmatch(r"(train|val|valid|validation|test)_?(list|files|images)?\.txt", name)
        is not None
    )


def scan(root: Path) -> Tree:
    chunks = [texts([])]
    containers = []
    unsupported = []
    for prefix, files in _walk(root, "", frozenset()):
        images = []
        for file in files:
            name = file.name.lower()
            if name.endswith(IMAGE_SUFFIXES):
                images.append(prefix + file.name)
            elif name.endswith(_CONTAINERS) or _is_split_list(name):
                if not _is_output_table(Path(file)):
                    containers.append(Path(file))
            elif name.endswith(_UNSUPPORTED):
                unsupported.append(prefix + file.name)
            elif not name.endswith(_SIDECARS) and _starts_as_image(file):
                images.append(prefix + file.name)
        try:
            chunks.append(texts(images))
        except UnicodeEncodeError as error:
            name = error.object
            raise InputError(f"the name of {name!r} in {root} is not UTF-8; rename it") from None
    if unsupported:
        message = "left out %d images in formats that cannot be read, such as %s; convert them"
        log.warning(message, len(unsupported), unsupported[0])
    return Tree(pa.concat_arrays(chunks), containers)


def _walk(
    folder: Path, prefix: str, ancestors: frozenset[Path]
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Yield each folder's relative path and files, following links but not their cycles."""
    if (real := folder.resolve()) in ancestors:
        return
    entries = _entries(folder)
    yield prefix, [entry for entry in entries if not entry.is_dir()]
    for entry in entries:
        if entry.is_dir() and not _is_output(entry):
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [entry for entry in entries if not is_hidden(entry.name)]
    except OSError as error:
        raise InputError(f"cannot list {folder}: {first_line(error)}") from error
    return sorted(shown, key=lambda entry: entry.name)


def _starts_as_image(file: os.DirEntry[str]) -> bool:
    if not file.is_file():  # reading a pipe would wait for ever
        return False
    try:
        with Path(file).open("rb") as stream:
            return has_image_signature(stream.read(16))
    except OSError:
        return False
