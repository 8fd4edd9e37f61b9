"""Tar shards, in the WebDataset convention or holding class folders, indexed for random access."""

import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from trunkhub.core.console import progress
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.imagenet_names import imagenet_classes
from trunkhub.data.images import has_image_suffix
from trunkhub.data.listing import COLUMNS, Listing, Paths, as_paths, splits_of_files
from trunkhub.data.names import Names
from trunkhub.data.sources.arrow import listing_of
from trunkhub.data.sources.cache import derive, derived_path
from trunkhub.data.sources.columns import (
    as_name,
    as_split,
    as_text,
    distinct_names,
    find_columns,
    find_identifiers,
)
from trunkhub.data.sources.folders import list_by_folders
from trunkhub.data.sources.masks import find_masks, note_on
from trunkhub.data.sources.options import NO_LABELS, NONE, SourceOptions, UnclearDataError
from trunkhub.data.sources.readers import SpanReader
from trunkhub.data.sources.text import read_text
from trunkhub.data.sources.tree import TABLE_SUFFIXES, is_hidden

_NUMBERING = re.compile(r"([-_]of|[-_/]?[0-9])+$")
_CUT_SHORT = "it is cut short"
_DAMAGED = "it is damaged, or not a plain tar file (unpack a compressed one first)"
_INDEX_VERSION = 2
_INDEX = pa.schema(
    [
        *((name, pa.large_string()) for name in COLUMNS),
        ("offset", pa.int64()),
        ("length", pa.int64()),
    ]
)


def list_tars(root: Path, files: Sequence[Path], options: SourceOptions) -> Listing:
    names = [file.relative_to(root).as_posix() for file in files]
    tables = []
    with progress("Indexing shards", len(files)) as advance:
        for file in files:
            index = derived_path("tar", file, repr((_INDEX_VERSION, options.label, options.group)))
            derive(index, partial(_write_index, file, options))
            with pa.OSFile(str(index)) as source:
                tables.append(pa.ipc.open_file(source).read_all())
            advance()

    joined = pa.concat_tables(tables, promote_options="default")
    spans = [np.stack([table["offset"], table["length"]], axis=1) for table in tables]
    reader = SpanReader.over(list(zip(files, spans, strict=True)))
    shards = Names.of(names).take(np.repeat(np.arange(len(files)), [*map(len, tables)]))
    listing = listing_of(reader, joined.drop_columns(["offset", "length"]))
    listing = options.exclusions.applied_to(listing.with_columns(shard=shards))

    listing = _photos_of(listing, options)
    if not len(listing.paths):
        raise InputError(f"{files[0]} holds no images")
    for role, key in (("label", options.label), ("group", options.group)):
        if key not in (None, NONE) and not listing.column(role).distinct:
            raise InputError(f"no sample of {files[0]} has {key!r} in its JSON file")
    # Keys may repeat from shard to shard, and a shard's name may be its images' class or split.
    stems = listing.column("shard").renamed(lambda name: name[: -len(".tar")])
    if options.label != NONE and (options.folders or not listing.labels.distinct):
        listing = listing.with_columns(**_by_folders(listing, stems, options))
    else:
        split_of = dict(zip(names, splits_of_files(names), strict=True))
        splits = listing.splits.filled(listing.column("shard").renamed(split_of.get))
        listing = _with_class_names(listing.with_columns(split=splits), root, files[0])
    return replace(listing, paths=_prepend_folders(stems, listing.paths))


def _photos_of(listing: Listing, options: SourceOptions) -> Listing:
    """Leave out the masks, and stop at a table that may hold the labels."""
    paths = listing.paths.tolist()
    tables = {row for row, path in enumerate(paths) if path.lower().endswith(TABLE_SUFFIXES)}
    is_settled = listing.labels.distinct or options.folders or options.label == NONE
    if tables and not is_settled:
        table = paths[min(tables)]
        raise UnclearDataError(
            f"{listing.column('shard')[min(tables)]} holds {table}; to use that table, unpack it",
            {f"::exclude=*{Path(table).suffix}": "takes the classes from the folders", **NO_LABELS},
        )
    if tables:
        listing = listing.take(np.setdiff1d(np.arange(len(paths)), list(tables)))
        paths = listing.paths.tolist()
    masks = find_masks(paths, lambda path: listing.reader.read(paths.index(path)), options)
    if not masks:
        return listing
    return listing.take(np.setdiff1d(np.arange(len(paths)), list(masks))).with_note(note_on(masks))


def _prepend_folders(folders: Names, names: Paths) -> Paths:
    prefixes = as_paths([f"{folder}/" for folder in folders.distinct])
    return np.strings.add(prefixes[folders.codes], names)


def _by_folders(listing: Listing, stems: Names, options: SourceOptions) -> dict[str, Names]:
    """Return the columns that the folders in the shards give, and the shards' names."""
    paths = listing.paths
    if options.folders is None:
        if all(re.search(r"([-_]|(^|/)0)[0-9]+$", stem) for stem in stems.distinct):
            # A shard's number is neither a class nor a domain.
            if not any("/" in path for path in paths):
                return {"label": listing.labels}
            stems = stems.renamed(lambda stem: _NUMBERING.sub("", stem) or "shard")
        paths = _prepend_folders(stems, paths)
    by_folders = list_by_folders(listing.reader, paths.tolist(), options)
    return {"label": by_folders.labels, **by_folders.columns}


def _with_class_names(listing: Listing, root: Path, first: Path) -> Listing:
    """Give numbered classes their names, from `classes.txt` or else for timm's ImageNet."""
    file = root / "classes.txt"
    if file.is_file():
        classes = distinct_names([line.strip() for line in read_text(file).strip().split("\n")])
    elif first.name.startswith("imagenet1k-"):
        classes = imagenet_classes()
    else:
        return listing
    if not all(number.isdecimal() for number in listing.labels.distinct):
        return listing
    labels = listing.labels.renamed(lambda number: as_name(int(number), root, classes))
    return replace(listing.with_columns(label=labels), class_order=tuple(classes))


def _write_index(file: Path, options: SourceOptions, target: Path) -> None:
    try:
        with file.open("rb", buffering=0) as stream:
            tables = list(_index(stream, 0, file.stat().st_size, "", options))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {file}: {first_line(error)}") from error
    index = pa.concat_tables(tables, promote_options="default").combine_chunks()
    with pa.OSFile(str(target), "wb") as sink, pa.ipc.new_file(sink, index.schema) as writer:
        writer.write_table(index)


def _index(
    stream: BinaryIO, start: int, stop: int, prefix: str, options: SourceOptions
) -> Iterator[pa.Table]:
    """Index an archive and those in it: ImageNet's training set is a tar of one tar a class."""
    files: dict[str, tuple[int, int]] = {}
    for name, offset, length in members(stream, start, stop):
        if any(map(is_hidden, name.split("/"))):
            continue
        repeated = files.get(name, (offset, length)) != (offset, length)
        if repeated and has_image_suffix(name):
            raise ValueError(f"it holds {name} twice; give each image its own name, or unpack it")
        files[name] = offset, length

    rows = []
    for name, (offset, length) in files.items():
        if name.endswith(".tar") and not prefix:
            yield from _index(stream, offset, offset + length, f"{name[:-4]}/", options)
        elif has_image_suffix(name):
            facts = _sample_columns(stream, files, name, options)
            rows.append({**facts, "path": prefix + name, "offset": offset, "length": length})
        elif name.lower().endswith(TABLE_SUFFIXES):
            rows.append({"path": prefix + name, "offset": offset, "length": length})
    identifiers = sorted(set().union(*rows).difference(_INDEX.names))
    schema = pa.schema([*_INDEX, *((name, pa.large_string()) for name in identifiers)])
    yield pa.Table.from_pylist(rows, schema)


def members(stream: BinaryIO, start: int, stop: int) -> Iterator[tuple[str, int, int]]:
    """Yield the name, offset and length of each file of the archive in a range of `stream`.

    Raises:
        ValueError: If the archive is damaged or cut short.
    """
    if start == stop:
        return
    stream.seek(start)
    spans: dict[str, tuple[int, int]] = {}
    try:
        archive = tarfile.TarFile(fileobj=stream, encoding="utf-8", errors="replace")
        for member in iter(archive.next, None):
            if member.offset >= stop:
                break
            # Otherwise tarfile keeps every header in memory.
            archive.members.clear()  # type: ignore[attr-defined]
            if not 0 <= member.size <= stop - member.offset_data:
                raise ValueError(_CUT_SHORT)
            if member.isfile() and not member.issparse():
                spans[member.name] = member.offset_data, member.size
            elif member.islnk() and member.linkname in spans:
                spans[member.name] = spans[member.linkname]
            else:
                continue
            yield member.name.removeprefix("./"), *spans[member.name]
    except tarfile.TarError as error:
        raise ValueError(_CUT_SHORT if stream.tell() >= stop else _DAMAGED) from error
    # tarfile takes a bad header after the first for the end of the archive, and raises nothing.
    stream.seek(archive.offset)
    if archive.offset < stop and any(stream.read(tarfile.BLOCKSIZE)):
        raise ValueError(_CUT_SHORT if archive.offset + tarfile.BLOCKSIZE > stop else _DAMAGED)


def _sample_columns(
    stream: BinaryIO, files: dict[str, tuple[int, int]], image: str, options: SourceOptions
) -> dict[str, str | None]:
    """Read a sample's label from the `.cls` file with its key, and all else from the `.json`."""

    def read(suffix: str) -> bytes | None:
        # A sample's key ends at the name's last dot or, as in WebDataset, at its first.
        for key in (image.rpartition(".")[0], image[: image.index(".", image.rfind("/") + 1)]):
            span = files.get(key + suffix)
            if span:
                stream.seek(span[0])
                return stream.read(span[1])
        return None

    facts: dict[str, str | None] = {}
    text = read(".json")
    record = json.loads(text) if text else None
    if isinstance(record, dict):
        values = list(record.values())
        places = find_columns(tuple(record), options)
        for role, place in (places | find_identifiers(tuple(record), places)).items():
            if role in ("label", "split", "domain"):
                facts[role] = as_name(values[place], image)
            elif role != "path":
                facts[role] = as_text(values[place])
        facts["split"] = as_split(facts.get("split"), image)

    if options.label is None:
        text = read(".cls")
        if text:
            facts["label"] = text.decode().strip()
    if facts.get("label") == "-1":
        facts["label"] = None
    return facts
