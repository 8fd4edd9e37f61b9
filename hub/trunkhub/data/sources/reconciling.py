"""Reading a folder of images so that everything in it is accounted for.

Folder names, tables and annotation files may each state labels, splits and groups. What they state
is used where it has one meaning. Otherwise the folder is refused, with the ways to settle it.
"""

import re
from collections import Counter
from dataclasses import replace
from glob import escape

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.data.images import read_file
from trunkhub.data.listing import IDENTIFIER, NO_SPLIT, Listing, as_paths, split_name, split_within
from trunkhub.data.names import BLANK, Names
from trunkhub.data.sources.annotations import refuse_annotations
from trunkhub.data.sources.columns import check_columns
from trunkhub.data.sources.finding import ImageFinder
from trunkhub.data.sources.folders import (
    by_folders_choice,
    has_class_folders,
    leaves_of,
    list_by_folders,
)
from trunkhub.data.sources.labels import with_one_label_each
from trunkhub.data.sources.manifests import list_manifests, list_table, merged
from trunkhub.data.sources.masks import find_masks, note_on
from trunkhub.data.sources.options import NO_LABELS, NONE, SourceOptions, UnclearDataError
from trunkhub.data.sources.readers import FileReader, ListedFileReader, folded
from trunkhub.data.sources.roles import is_one_to_one, with_label
from trunkhub.data.sources.tables import Table, read_tables
from trunkhub.data.sources.tree import (
    MAYBE_TABLE_SUFFIXES,
    TABLE_SUFFIXES,
    Tree,
    folders_of,
    stem_of,
)

Rows = NDArray[np.int64]
"""Each image's row in the tables, or BLANK."""

_NO_TRUTH = re.compile(r"submission[^/]*$|(^|/)LOC_[^/]*$", re.IGNORECASE)  # as Kaggle names them
_NAMED_AS_A_LIST = re.compile(
    "(labels?|list|annotations?|metadata|train|val|test)(_?(list|files|images))?", re.IGNORECASE
)


def list_tree(tree: Tree, options: SourceOptions) -> Listing:
    masks = find_masks(tree.images, lambda path: read_file(tree.root / path), options)
    if not masks:
        return _list_photos(tree, options)
    photos = [path for row, path in enumerate(tree.images) if row not in masks]
    listing = _list_photos(replace(tree, images=photos), options)
    return listing.with_note(note_on(masks))


def _list_photos(tree: Tree, options: SourceOptions) -> Listing:
    """Decide whether the folders, the tables or both give the labels, and list the images."""
    paths = as_paths(tree.images)
    photos = Listing(FileReader(str(tree.root), paths), paths)
    if options.label == NONE and tree.images:
        return photos

    tables, listings = _find_tables(tree, options)
    names = [table.file.relative_to(tree.root).as_posix() for table in tables]
    if not tree.images:
        if not tables:
            raise InputError(f"{tree.root} holds no images, manifests, Parquet files or tar shards")
        return list_manifests(tree.root, [*dict.fromkeys(table.file for table in tables)], options)
    if not tables:
        options.refuse_columns(tree.root)
        return _by_folders(photos, tree, names, options)

    check_columns([heading for table in tables for heading in table.headings], options, names[0])
    listed = merged(listings, tables, tree.root)
    rows = _rows_in(listed, tree.images)
    if options.folders is not None:
        if options.label is not None:
            raise InputError("::label and ::folders both say what the classes are; drop one")
        return _with_table_columns(_by_folders(photos, tree, names, options), listed, rows, names)

    in_classes = has_class_folders(tree.images)
    folders_compete = in_classes and leaves_of(listed.paths.tolist()).distinct
    listed = with_label(listed, names[0], tree.images if folders_compete else None)
    listed = with_one_label_each(listed, options, names[0])
    if not listed.labels.distinct:
        _refuse_lists_of_classes(tables, tree)
        return _with_table_columns(_by_folders(photos, tree, names, options), listed, rows, names)
    if options.label is None and in_classes:
        return _with_table_and_folders(photos, listed, rows, names, options)
    return _with_unlisted(listed, photos, rows, names)


def _by_folders(photos: Listing, tree: Tree, tables: list[str], options: SourceOptions) -> Listing:
    if options.folders is None:
        refuse_annotations(tree, set(tables))
    return list_by_folders(photos.reader, tree.images, options)


def _refuse_lists_of_classes(tables: list[Table], tree: Tree) -> None:
    """Bare lists of images, such as `cat.txt` and `dog.txt`, may be named for their classes."""
    folder_names = {folded(name) for name in leaves_of(tree.images).distinct}
    lists = [
        table.file.name
        for table in tables
        if len(table.columns) == 1
        and not split_within(table.file.relative_to(tree.root).as_posix())
        and folded(table.file.stem) not in folder_names
    ]
    if len(lists) > 1:
        raise UnclearDataError(
            f"{lists[0]} and {lists[1]} list these images. If they are the classes, write one CSV "
            "file of path,label in their place",
            by_folders_choice(tree.images) | NO_LABELS,
        )


def _find_tables(tree: Tree, options: SourceOptions) -> tuple[list[Table], list[Listing]]:
    """Read every table that lists images, wherever it lies."""
    finder = ImageFinder(tree.root, options.exclusions, tree)
    tables = []
    listings = []
    for path in _possible_tables(tree):
        # A text file may be a licence, and JSON may be annotations, which are named later.
        is_table = path.lower().endswith(TABLE_SUFFIXES)
        try:
            file_tables = read_tables(tree.root / path, finder, options)
            file_tables = [
                table for table in file_tables if not _matches_by_chance(table, len(tree.images))
            ]
            is_table |= any(len(table.lines) > 1 for table in file_tables)
            listings += [list_table(table, finder, options) for table in file_tables]
            tables += file_tables
        except InputError as error:
            if is_table or (path.endswith(".txt") and _NAMED_AS_A_LIST.fullmatch(stem_of(path))):
                choices = error.choices if isinstance(error, UnclearDataError) else {}
                choices[f"::exclude={escape(path)}"] = "ignores that file"
                raise UnclearDataError(str(error), choices) from error
    return tables, listings


def _possible_tables(tree: Tree) -> list[str]:
    """Return the files to try. The first table that lists an image gives its place in the order."""
    paths = [
        path
        for path in tree.ending(*TABLE_SUFFIXES, *MAYBE_TABLE_SUFFIXES)
        if _NAMED_AS_A_LIST.fullmatch(stem_of(path)) or not tree.is_sidecar(path)
    ]
    paths = [path for path in paths if not _NO_TRUTH.search(path) and not _is_output(tree, path)]
    if any(split_name(stem_of(path)) == "val" for path in paths):
        paths = [path for path in paths if stem_of(path) != "trainval"]  # which repeats two lists
    return sorted(paths, key=lambda path: (path.endswith(".txt"), not split_within(path)))


def _is_output(tree: Tree, path: str) -> bool:
    """Tell the predictions that trunkhub has written beside the images."""
    if not path.lower().endswith(".csv"):
        return False
    from trunkhub.formats.rows import holds_predictions

    try:
        return holds_predictions(tree.root / path)
    except OSError:
        return False


def _matches_by_chance(table: Table, image_count: int) -> bool:
    """Tell a table such as `0,cat`, whose class numbers happen to be the names of a few images."""
    numbers = table.columns[table.image_column]
    if len(table.columns) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    names_classes = all(len(set(column)) == len(column) for column in table.columns)
    lists_boxes = len(set(numbers)) < len(numbers) and not table.has_header
    return (names_classes or lists_boxes) and 2 * len(set(numbers)) < image_count


def _rows_in(listed: Listing, images: list[str]) -> Rows:
    rows = {folded(path): row for row, path in enumerate(listed.paths.tolist())}
    return np.fromiter((rows.get(folded(path), BLANK) for path in images), np.int64, len(images))


def _with_unlisted(listed: Listing, photos: Listing, rows: Rows, names: list[str]) -> Listing:
    """The tables give the data. An image that they omit is embedded, but in no split."""
    unlisted = photos.paths[rows == BLANK]
    log.info("taking the labels from %s", _in_words(names))
    if not len(unlisted):
        return listed
    paths = np.concatenate([listed.paths, unlisted])
    order = np.append(np.arange(len(listed.paths)), np.full(len(unlisted), BLANK))
    columns = {role: column.take(order) for role, column in listed.columns.items()}
    columns["split"] = columns["split"].replaced(order == BLANK, NO_SPLIT)
    assert isinstance(listed.reader, FileReader)
    reader = ListedFileReader(listed.reader.root, paths)
    note = f"{len(unlisted):,} images are in no table, and so in no split."
    return replace(listed, reader=reader, paths=paths, columns=columns).with_note(note)


def _with_table_columns(listing: Listing, listed: Listing, rows: Rows, names: list[str]) -> Listing:
    """The folders give the classes, and the tables add splits, domains and groups."""
    columns = {
        role: listing.column(role).filled(column.take(rows))
        for role, column in listed.columns.items()
        if role in ("domain", "group") or role.startswith(IDENTIFIER)
    }
    splits = listed.splits.take(rows)
    is_trained_on = splits.matching("train".__eq__) & listing.splits.matching("test".__eq__)
    if is_trained_on.any():
        problem = f"{_in_words(names)} would train on {listing.paths[is_trained_on.argmax()]}"
        raise UnclearDataError(problem, _table_or_folders(listed, names))
    if splits.distinct:
        log.info("taking the splits from %s", _in_words(names))
    splits = splits.filled(listing.splits)
    if "train" in splits.distinct:
        splits = splits.replaced(~splits.given & (rows == BLANK), NO_SPLIT)
    if listing.labels.distinct:
        is_stray = listing.splits.matching(NO_SPLIT.__eq__) & ~listing.labels.given
        splits = splits.replaced(is_stray, NO_SPLIT)
    return listing.with_columns(**columns, split=splits)


def _with_table_and_folders(
    photos: Listing, listed: Listing, rows: Rows, names: list[str], options: SourceOptions
) -> Listing:
    """Weigh a table's labels against folders that may be classes too."""
    images = photos.paths.tolist()
    labels = listed.labels.take(rows)
    leaves = leaves_of(images)
    row = _first_contradiction(labels, folders_of(images), leaves)
    if row is not None:
        problem = f"{_in_words(names)} and the folders disagree: {images[row]} is {labels[row]!r}"
        raise UnclearDataError(problem, _table_or_folders(listed, names))

    completed = _folders_completed_by(labels, photos, options)
    if completed is not None:
        return _with_table_columns(completed, listed, rows, names)

    omitted = leaves.given & (rows == BLANK)
    if 2 * omitted.sum() > leaves.given.sum():
        problem = f"{_in_words(names)} has no row for {omitted.sum():,} images in the folders"
        raise UnclearDataError(problem, _table_or_folders(listed, names))
    if _are_numbers(labels) and is_one_to_one(labels, leaves):
        folder_names = dict(labels.pairs(leaves).keys())
        listed = listed.with_columns(label=listed.labels.renamed(lambda n: folder_names.get(n, n)))
    return _with_unlisted(listed, photos, rows, names)


def _first_contradiction(labels: Names, folders: Names, leaves: Names) -> int | None:
    """Find an image in the folder of another class: one so named, or that nearly all are in."""
    classes = set(map(folded, labels.distinct))
    for folder, label in folders.pairs(labels):
        named = {folded(name) for name in folder.split("/") if not split_name(name)} & classes
        if named and folded(label) not in named:
            return int((folders.matching(folder.__eq__) & labels.matching(label.__eq__)).argmax())

    # If folders and labels correspond one to one for 80% of the images, the rest are suspect.
    counts = Counter(leaves.pairs(labels))
    usual = {leaf: label for (leaf, label), _ in reversed(counts.most_common())}
    agreeing = sum(counts[pair] for pair in usual.items())
    are_alike = len(set(usual.values())) == len(usual) == len(classes)
    if are_alike and 0.8 * counts.total() <= agreeing < counts.total():
        pairs = enumerate(zip(leaves, labels, strict=True))
        return next(row for row, (leaf, label) in pairs if leaf and label and label != usual[leaf])
    return None


def _folders_completed_by(labels: Names, photos: Listing, options: SourceOptions) -> Listing | None:
    """Return the folders' reading if the table only repeats it, or labels the rest in its terms."""
    try:
        listing = list_by_folders(photos.reader, photos.paths.tolist(), options, quietly=True)
    except UnclearDataError:  # which the table settles
        return None
    classes = {folded(name): name for name in listing.labels.distinct}
    if _are_numbers(labels) and is_one_to_one(labels, listing.labels):
        classes |= dict(labels.pairs(listing.labels).keys())
    named = labels.renamed(lambda label: classes.get(folded(label)))
    differ = any(one != other for one, other in named.pairs(listing.labels))
    if differ or (named.given != labels.given).any():
        return None
    is_completed = named.given & ~listing.labels.given
    splits = listing.splits.replaced(is_completed & listing.splits.matching(NO_SPLIT.__eq__), None)
    return listing.with_columns(label=listing.labels.filled(named), split=splits)


def _are_numbers(labels: Names) -> bool:
    return all(map(str.isdecimal, labels.distinct))


def _table_or_folders(listed: Listing, names: list[str]) -> dict[str, str]:
    assert isinstance(listed.reader, FileReader)
    ignoring = "".join(f"::exclude={escape(name)}" for name in names)
    choices = {f"{listed.reader.root}/{name}": "follows that table" for name in names[:3]}
    if len(names) > 1:
        choices["::label=COLUMN"] = "follows that column of the tables"
    return {**choices, ignoring: "follows the folders", **NO_LABELS}


def _in_words(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and the like"
