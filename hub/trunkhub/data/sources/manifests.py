"""Manifests: tables with a path and a label for each image, and perhaps split, domain and group."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from trunkhub.data.images import IMAGE_SUFFIXES
from trunkhub.data.listing import COLUMNS, NO_SPLIT, Listing, split_within, texts
from trunkhub.data.sources.columns import as_split
from trunkhub.data.sources.readers import ListedFileReader, find_file
from trunkhub.data.sources.tables import read_records
from trunkhub.data.sources.tree import subfolders
from trunkhub.errors import InputError

Columns = dict[str, list[str | None]]

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_PROBES = 64


def list_manifests(
    root: Path, files: Sequence[Path], label: str | None, also: Sequence[str] = ()
) -> Listing:
    """Join manifests within `root`. Paths in `also` that none of them lists belong to no split."""
    joined: Columns = {role: [] for role in COLUMNS}
    for file in files:
        for role, values in _read(root, file, label).items():
            joined[role] += values
    if also:
        listed = set(joined["path"])
        unlisted = [path for path in also if path not in listed]
        joined["path"] += unlisted
        for role in COLUMNS[1:]:
            joined[role] += [NO_SPLIT if role == "split" else None] * len(unlisted)
    table = pa.table({role: texts(values) for role, values in joined.items()})
    return Listing.of(ListedFileReader(str(root), table["path"]), table)


def _read(root: Path, file: Path, label: str | None) -> Columns:
    columns: Columns = {role: [] for role in COLUMNS[1:]}
    paths: list[str] = []
    spellings: dict[str, str] = {}  # a million rows then share one string for each name
    default = split_within(file.relative_to(root).as_posix())
    for line, record in read_records(file, label):
        where = f"{file}, line {line}"
        if not (path := (record.get("path") or "").strip()):
            raise InputError(f"{where} has no image path; fill it in or remove the row")
        if re.search("[\n\0]", path + (record.get("label") or "")):
            raise InputError(f"{where} has a line break or NUL in a value; is a quote left open?")
        if "://" in path:
            raise InputError(f"{where} gives a web address; download the images and list the files")
        paths.append(posixpath.normpath(path.replace("\\", "/")))
        record["split"] = as_split(record.get("split"), where) or default
        for role, values in columns.items():
            name = (record.get(role) or "").strip()
            values.append(spellings.setdefault(name, name) or None)
    if not paths:
        raise InputError(f"{file} lists no images")
    found: list[str | None] = list(paths)
    parts: dict[tuple[str | None, bool], list[int]] = {}
    for row, path in enumerate(paths):
        parts.setdefault((columns["split"][row], bool(_ABSOLUTE.match(path))), []).append(row)
    exists = False
    for (split, _), rows in parts.items():
        mended, hits = _find_files(root, file, [paths[row] for row in rows], split)
        exists |= hits > 0
        for row, path in zip(rows, mended, strict=True):
            found[row] = path
    if not exists:
        raise InputError(
            f"the images of {file}, such as {paths[0]}, are not there; "
            "give their paths from the manifest's own folder"
        )
    return {"path": found, **columns}


def _find_files(
    root: Path, file: Path, paths: list[str], split: str | None
) -> tuple[list[str], int]:
    """Rewrite paths to start at `root`, and count how many of a sample are then found.

    One rule serves all paths: mending each alone could swap a missing file for a namesake.
    """
    sample = paths[:: max(1, len(paths) // _PROBES)]
    named = any(path.lower().endswith(IMAGE_SUFFIXES) for path in sample)
    best, most = (0, "", ""), 0
    for cut, folder in _starts(root, file, paths, split):
        for suffix in ("",) if named else ("", ".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".tif"):
            tried = (find_file(root, f"{folder}{path[cut:]}{suffix}") for path in sample)
            if (hits := sum(map(os.path.isfile, tried))) > most:
                best, most = (cut, folder, suffix), hits
        if most:
            break
    cut, folder, suffix = best
    return [f"{folder}{path[cut:]}{suffix}" for path in paths], most


def _starts(
    root: Path, file: Path, paths: list[str], split: str | None
) -> Iterator[tuple[int, str]]:
    """Yield rules, likeliest first: how many characters to cut, and the folder to put there."""
    home = file.parent.relative_to(root).as_posix() + "/"
    home = home.removeprefix("./")
    if _ABSOLUTE.match(paths[0]):
        shared = posixpath.commonprefix(paths)
        if shared.startswith(inside := root.as_posix() + "/"):
            yield len(inside), ""
        yield 0, ""
        # Written on another machine: some tail of the shared folders may lie beside the manifest.
        yield from ((slash.end(), home) for slash in re.finditer("/", shared))
        return
    yield 0, home
    names = [folder.name for folder in subfolders(file.parent)]
    own = [name for name in names if split and split_within(name) == split]
    neutral = [name for name in names if "image" in name.lower() and not split_within(name)]
    for name in [*own, *neutral, *(names if len(names) == 1 else ()), ".."]:
        yield 0, f"{home}{name}/"
