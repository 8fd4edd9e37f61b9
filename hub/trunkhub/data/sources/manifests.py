"""Manifests: tables with a path and a label for each image, and perhaps split, domain and group."""

import os
from collections import defaultdict
from collections.abc import Sequence
from glob import escape
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.data.listing import Listing, as_paths, split_name, split_within
from trunkhub.data.names import BLANK, Names
from trunkhub.data.sources.columns import check_columns
from trunkhub.data.sources.finding import ImageFinder, clean_path
from trunkhub.data.sources.folders import has_class_folders, leaves_of, list_by_folders
from trunkhub.data.sources.labels import with_one_label_each
from trunkhub.data.sources.options import NO_LABELS, NONE, SourceOptions, UnclearDataError
from trunkhub.data.sources.readers import ListedFileReader
from trunkhub.data.sources.roles import OTHER, columns_by_role, with_label
from trunkhub.data.sources.tables import Table, read_tables

_ROLES = ("label", "split", "domain", "group")


def list_manifests(root: Path, files: Sequence[Path], options: SourceOptions) -> Listing:
    """List tables that the user has named. They alone say what the data is."""
    finder = ImageFinder(root, options.exclusions)
    tables = []
    for file in files:
        file_tables = read_tables(file, finder, options)
        if not file_tables:
            raise InputError(
                f"{file}: cannot tell which column has the images, as no file is there"
            )
        tables += file_tables
    check_columns([heading for table in tables for heading in table.headings], options, files[0])
    listing = _concatenate([list_table(table, finder, options) for table in tables])
    if options.label == NONE:
        return listing
    return with_one_label_each(_labelled(listing, files[0], options), options, files[0])


def _labelled(listing: Listing, file: Path, options: SourceOptions) -> Listing:
    """Without a label column, paths such as `cat/1.jpg` have their labels in their folders."""
    if listing.labels.distinct and options.folders is None:
        return with_repeats_joined(listing)
    paths = listing.paths.tolist()
    if options.folders is not None:
        return listing.with_columns(**list_by_folders(listing.reader, paths, options).columns)
    leaves = leaves_of(paths)
    in_classes = leaves.given.all() and has_class_folders(paths)
    in_classes &= not listing.column("domain").distinct
    # In a table that was asked for, a single further column outweighs the folders.
    folders_compete = in_classes and len(listing.columns_under(OTHER)) > 1
    listing = with_label(listing, file.name, paths if folders_compete else None)
    if listing.labels.distinct or not in_classes:
        return with_repeats_joined(listing)
    log.info("%s has no labels, so each image's folder is its class", file.name)
    return listing.with_columns(label=leaves)


def list_table(table: Table, finder: ImageFinder, options: SourceOptions) -> Listing:
    """List one table's rows. Where it has no split column, its own path may name its split."""
    if not table.lines:
        raise InputError(f"{table.file} lists no images")
    columns = columns_by_role(table, options)
    table_split = split_name(table.sheet) or split_within(_name(table, finder.root))
    columns["split"] = columns["split"].filled(table_split)

    cells = _image_cells(table)
    paths = as_paths(cells)
    is_any_there = False
    splits = columns["split"]
    is_absolute = np.array([cell[0] == "/" or cell[1:3] == ":/" for cell in cells])
    # The paths of each split are located together, and absolute ones apart from relative ones.
    parts = 2 * splits.codes + is_absolute
    for part in np.unique(parts):
        rows = np.flatnonzero(parts == part)
        located = finder.locate([cells[row] for row in rows.tolist()], table.file, splits[rows[0]])
        if located:
            paths[rows] = located
            is_any_there = True

    if not is_any_there:
        raise InputError(
            f"the images of {table.file}, such as {cells[0]}, are not there; "
            "give their paths from the manifest's own folder"
        )
    if any("\n" in label for label in columns.get("label", splits).distinct):
        raise InputError(f"{table.file} has a line break in a label; is a quote left open?")
    listing = Listing(ListedFileReader(str(finder.root), paths), paths, columns)
    return options.exclusions.applied_to(listing)


def _name(table: Table, root: Path) -> str:
    return Path(os.path.relpath(table.file, root)).as_posix()


def _image_cells(table: Table) -> list[str]:
    cells = table.columns[table.image_column]
    for row, cell in enumerate(cells):
        if not cell:
            raise InputError(f"{table.where(row)} has no image path; fill it in or remove the row")
        if "\n" in cell or "\0" in cell:
            raise InputError(f"{table.where(row)} has a line break or NUL in its path")
        if "://" in cell:
            remedy = "download the images and list the files"
            raise InputError(f"{table.where(row)} gives a web address; {remedy}")
    return list(map(clean_path, cells))


def _concatenate(listings: Sequence[Listing]) -> Listing:
    if len(listings) == 1:
        return listings[0]
    paths = np.concatenate([listing.paths for listing in listings])
    roles = dict.fromkeys(role for listing in listings for role in listing.columns)
    columns = {role: Names.joined([each.column(role) for each in listings]) for role in roles}
    reader = listings[0].reader
    assert isinstance(reader, ListedFileReader)
    return Listing(ListedFileReader(reader.root, paths), paths, columns)


def merged(listings: Sequence[Listing], tables: Sequence[Table], root: Path) -> Listing:
    """Make one row an image of what several tables say, such as its label and its split.

    Raises:
        UnclearDataError: If two of them say different things about an image.
    """
    listing = _concatenate([with_repeats_joined(each) for each in listings])
    if len(listings) == 1:
        return listing
    images = Names.of(listing.paths.tolist()).codes
    columns = {}
    for role, names in listing.columns.items():
        first_rows = _first_rows(images, names.given)
        differs = names.given & (names.codes != names.codes[first_rows[images]])
        if role in _ROLES and differs.any():
            row = int(differs.argmax())
            raise _disagreement(listing.paths[row], role, listings, tables, root)
        columns[role] = names.take(first_rows)
    return listing.take(_first_rows(images, images >= 0)).with_columns(**columns)


def _first_rows(images: NDArray[np.int64], usable: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return each image's first usable row, or BLANK."""
    first_rows = np.full(images.max(initial=-1) + 1, BLANK)
    usable_images, places = np.unique(images[usable], return_index=True)
    first_rows[usable_images] = np.flatnonzero(usable)[places]
    return first_rows


def _disagreement(
    path: str, role: str, listings: Sequence[Listing], tables: Sequence[Table], root: Path
) -> UnclearDataError:
    statements = {}
    for listing, table in zip(listings, tables, strict=True):
        for row in np.flatnonzero(listing.paths == path).tolist():
            statements[listing.column(role)[row]] = _name(table, root)
    statements.pop(None, None)
    said = " and ".join(f"{value!r} in {name}" for value, name in statements.items())
    choices = {f"::exclude={escape(name)}": "ignores that table" for name in statements.values()}
    choices[f"::exclude={escape(path)}"] = "leaves out that image"
    for table in sorted(tables, key=lambda table: -len(table.lines))[:3]:
        choices[str(table.file)] = "reads that table alone"
    return UnclearDataError(f"the {role} of {path} is {said}", choices | NO_LABELS)


def with_repeats_joined(listing: Listing) -> Listing:
    """Give an image that is listed under several labels one row, which lists them all."""
    paths = listing.paths.tolist()
    if len(set(paths)) == len(paths) or Names.of(paths).determines(listing.labels):
        return listing
    labels_of: defaultdict[str, set[str]] = defaultdict(set)
    first_rows: dict[str, int] = {}
    for row, (path, label) in enumerate(zip(paths, listing.labels, strict=True)):
        first_rows.setdefault(path, row)
        if label:
            labels_of[path].add(label)
    labels = Names.of("|".join(sorted(labels_of[path])) for path in first_rows)
    return listing.take(np.array(list(first_rows.values()))).with_columns(label=labels)
