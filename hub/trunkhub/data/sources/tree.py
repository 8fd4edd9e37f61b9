"""One walk through a folder, which finds its images and every other file beside them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from trunkhub.core.errors import InputError, first_line
from trunkhub.core.text import check_utf8
from trunkhub.data.images import EVERY_IMAGE_SUFFIX, HEAT_MAP_SUFFIX, is_image_file
from trunkhub.data.names import Names
from trunkhub.data.sources.options import Exclusions

INDEX_FILE = "trunkhub-data.json"
"""Marks the folder of a pack."""
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", *SHEET_SUFFIXES)
MAYBE_TABLE_SUFFIXES = (".txt", ".json", ".parquet")
_NEVER_IMAGES = (*TABLE_SUFFIXES, *MAYBE_TABLE_SUFFIXES, ".tar", ".xml", ".cls", ".mat", ".npy")
_OUTPUT_FOLDERS = (
    ("run.json", "recipe.yaml"),
    ("fit.json", ".lock"),
    ("config.json", "model.safetensors"),
    ("summary.json", "table.md"),
    (INDEX_FILE,),
    ("gallery.sqlite",),
)


@dataclass(frozen=True)
class Tree:
    """What a folder holds, as paths from `root` that are sorted within each folder."""

    root: Path
    images: list[str]
    others: list[str]
    """Every file that is no image."""
    excluded: list[str]
    """The files that `::exclude` matches."""

    def ending(self, *suffixes: str) -> list[str]:
        return [path for path in self.others if path.lower().endswith(suffixes)]

    def is_sidecar(self, path: str) -> bool:
        """Tell a file such as `7.txt`, which is about the image `7.jpg` alone."""
        name = stem_of(path)
        return name in self._stems or stem_of(name) in self._stems  # or `7.jpg.txt`

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(stem_of, self.images))


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def folders_of(paths: list[str]) -> Names:
    """Return each path's folder, which is blank at the top."""
    # Neighbouring paths mostly share their folder, so each run of them is looked up once.
    runs = groupby(path.rpartition("/")[0] for path in paths)
    folders = []
    lengths = []
    for folder, run in runs:
        folders.append(folder)
        lengths.append(len(list(run)))
    return Names.of(folders).take(np.repeat(np.arange(len(folders)), np.array(lengths, np.int64)))


def is_hidden(name: str) -> bool:
    """Tell the files and folders that systems and tools leave among images."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "__pycache__")


def subfolders(folder: Path) -> list[Path]:
    return [
        Path(entry.path)
        for entry in _entries(folder)
        if entry.is_dir() and not is_output_folder(entry)
    ]


def is_output_folder(folder: os.PathLike[str]) -> bool:
    """Tell a run, model, study, pack or gallery, whose pictures and tables are not the data."""
    marks = ((f"{os.fspath(folder)}/{name}" for name in names) for names in _OUTPUT_FOLDERS)
    return any(all(map(os.path.isfile, paths)) for paths in marks)


def scan(root: Path, exclusions: Exclusions | None = None) -> Tree:
    tree = Tree(root, [], [], [])
    for prefix, files in _walk(root, "", frozenset()):
        images = []
        included = _not_excluded(prefix, files, exclusions, tree) if exclusions else files
        for file in included:
            if file.name.lower().endswith(EVERY_IMAGE_SUFFIX) or _is_image_by_contents(file):
                images.append(prefix + file.name)
            elif file.is_file():  # reading a pipe would wait for ever
                tree.others.append(prefix + file.name)
        joined = "".join(images)  # Testing them all at once spares a million calls.
        if HEAT_MAP_SUFFIX in joined:
            images = [path for path in images if not path.endswith(HEAT_MAP_SUFFIX)]
        if not joined.isascii():
            for path in images:
                check_utf8(path)
        tree.images.extend(images)
    return tree


def _not_excluded(
    prefix: str, files: list[os.DirEntry[str]], exclusions: Exclusions, tree: Tree
) -> Iterator[os.DirEntry[str]]:
    for file in files:
        if exclusions.matches(prefix + file.name):
            tree.excluded.append(prefix + file.name)
        else:
            yield file


def _is_image_by_contents(file: os.DirEntry[str]) -> bool:
    if file.name.lower().endswith(_NEVER_IMAGES) or not file.is_file():
        return False
    return is_image_file(Path(file))


def _walk(
    folder: Path, prefix: str, ancestors: frozenset[Path]
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Yield each folder's relative path and files, following links but not their cycles."""
    real = folder.resolve()
    if real in ancestors:
        return
    files: list[os.DirEntry[str]] = []
    folders: list[os.DirEntry[str]] = []
    for entry in _entries(folder):
        if entry.is_dir():
            folders.append(entry)
        else:
            files.append(entry)
    yield prefix, files
    for entry in folders:
        if not is_output_folder(entry):
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """List what a folder shows, by name."""
    try:
        with os.scandir(folder) as entries:
            shown = sorted(entries, key=attrgetter("name"))
    except OSError as error:
        raise InputError(f"cannot list {folder}: {first_line(error)}") from error
    # A hidden name starts with one of these signs. Testing that first spares a million calls.
    return [entry for entry in shown if entry.name[0] not in ".~_@" or not is_hidden(entry.name)]
