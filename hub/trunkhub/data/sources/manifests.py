"""Manifests: tables with a path and a label for each image, and perhaps split, domain and group."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from trunkhub.console import log
from trunkhub.data.images import IMAGE_SUFFIXES
from trunkhub.data.listing import COLUMNS, NO_SPLIT, SPLITS, Listing, split_within, texts
from trunkhub.data.sources.columns import as_split
from trunkhub.data.sources.options import SourceOptions
from trunkhub.data.sources.readers import ListedFileReader, find_file, folded
from trunkhub.data.sources.tables import read_records
from trunkhub.data.sources.tree import scan, subfolders
from trunkhub.errors import InputError

Columns = dict[str, list[str | None]]

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_PROBES = 64


def list_manifests(
    root: Path,
    files: Sequence[Path],
    options: SourceOptions,
    also: Sequence[str] = (),
) -> Listing:
    """Join manifests within `root`. Paths in `also` that none of them lists belong to no split."""
    joined: Columns = {role: [] for role in COLUMNS}
    for file in files:
        count = len(joined["path"])
        for role, values in _read(root, file, options).items():
            joined.setdefault(role, [None] * count).extend(values)
        for values in joined.values():
            values.extend([None] * (len(joined["path"]) - len(values)))
    _warn_of_several_labels(files[0], set(filter(None, joined["label"])))
    if also:
        listed = set(filter(None, joined["path"]))
        misspelt = set(map(folded, listed.difference(also)))
        unlisted = [path for path in also if path not in listed and folded(path) not in misspelt]
        joined["path"] += unlisted
        for role in list(joined)[1:]:
            joined[role] += [NO_SPLIT if role == "split" else None] * len(unlisted)
    table = pa.table({role: texts(values) for role, values in joined.items()})
    return Listing.of(ListedFileReader(str(root), table["path"]), table)


def _warn_of_several_labels(file: Path, labels: set[str]) -> None:
    for name in sorted(labels):
        parts = [part for part in re.split(r"\s*[,;|]\s*", name) if part]
        is_list = len(parts) > 1 and (re.search(r"^\[|[;|]", name) or labels.intersection(parts))
        if is_list or (len(name.split()) > 1 and set(name.split()) <= labels):
            message = "%s seems to list several labels in %r; an image has one, so that is a class"
            log.warning(message, file.name, name)
            return


def _read(root: Path, file: Path, options: SourceOptions) -> Columns:
    columns: Columns = {role: [] for role in COLUMNS[1:]}
    paths: list[str] = []
    spellings: dict[str, str] = {}  # a million rows then share one string for each name
    has_labels = False
    default = split_within(file.relative_to(root).as_posix())
    for line, record in read_records(file, options):
        has_labels |= "label" in record
        where = f"{file}, line {line}"
        if not (path := (record.get("path") or "").strip()):
            raise InputError(f"{where} has no image path; fill it in or remove the row")
        if re.search("[\n\0]", path + (record.get("label") or "")):
            raise InputError(f"{where} has a line break or NUL in a value; is a quote left open?")
        if "://" in path:
            raise InputError(f"{where} gives a web address; download the images and list the files")
        paths.append(posixpath.normpath(path.replace("\\", "/")))
        record["split"] = as_split(record.get("split"), where) or default
        for role in record.keys() - columns.keys() - {"path"}:
            columns[role] = [None] * (len(paths) - 1)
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
        fixed, hits = _find_files(root, file, [paths[row] for row in rows], split)
        exists |= hits > 0
        for row, path in zip(rows, fixed, strict=True):
            found[row] = path
    if not exists:
        raise InputError(
            f"the images of {file}, such as {paths[0]}, are not there; "
            "give their paths from the manifest's own folder"
        )
    if not has_labels and not any(columns["domain"]):
        columns["label"] = _folder_labels(file, paths) or columns["label"]
    return {"path": found, **columns}


def _folder_labels(file: Path, paths: list[str]) -> list[str | None] | None:
    """A bare list of paths such as `cat/1.jpg` has its labels in their folders."""
    names = [posixpath.basename(posixpath.dirname(path)) for path in paths]
    if not all(names) or sum(not split_within(name) for name in set(names)) < 2:
        return None
    log.info("%s has no labels, so each image's folder is its class", file.name)
    return list(names)


def _find_files(
    root: Path, file: Path, paths: list[str], split: str | None
) -> tuple[list[str], int]:
    """Rewrite paths to start at `root`, and count how many of a sample are then found.

    One rule serves all paths: fixing each alone could swap a missing file for a namesake.
    """
    sample = paths[:: max(1, len(paths) // _PROBES)]
    named = any(path.lower().endswith(IMAGE_SUFFIXES) for path in sample)
    best = (0, "", "")
    most = 0
    for cut, folder in _starts(root, file, paths, split):
        for suffix in ("",) if named else ("", ".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".tif"):
            tried = (find_file(root, f"{folder}{path[cut:]}{suffix}") for path in sample)
            if (hits := sum(map(os.path.isfile, tried))) > most:
                best = (cut, folder, suffix)
                most = hits
        if most:
            break
    cut, folder, suffix = best
    fixed = [f"{folder}{path[cut:]}{suffix}" for path in paths]
    if most < len(sample) and not any("/" in path for path in sample):
        by_name = _images_by_name(root, file, split)
        if (hits := sum(folded(path) in by_name for path in sample)) > most:
            return [by_name.get(folded(a), b) for a, b in zip(paths, fixed, strict=True)], hits
    return fixed, most


def _images_by_name(root: Path, file: Path, split: str | None) -> dict[str, str]:
    """Index the images beside a table by their names, with and without the extension.

    Where names recur, only the images of the table's own split count, or else of `train`.
    """
    home = file.parent.relative_to(root)
    paths = [(home / path).as_posix() for path in scan(file.parent).images.to_pylist()]
    for wanted in ([split, None] if split else [*SPLITS, None], [split or "train"]):
        own = [path for path in paths if split_within(posixpath.dirname(path)) in wanted]
        names = [folded(posixpath.basename(path)) for path in own]
        stems = [name.rpartition(".")[0] for name in names]
        if len(set(stems)) == len(own):
            return dict(zip([*names, *stems], own * 2, strict=True))
    return {}


def _starts(
    root: Path, file: Path, paths: list[str], split: str | None
) -> Iterator[tuple[int, str]]:
    """Yield path corrections, likeliest first: characters to cut, and the folder to prepend."""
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
