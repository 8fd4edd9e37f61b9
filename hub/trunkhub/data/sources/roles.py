"""What each column of a table means, by its heading or else by its values."""

import re
from collections.abc import Mapping

import numpy as np

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.data.listing import NO_SPLIT, Listing, split_name
from trunkhub.data.names import Names
from trunkhub.data.sources.columns import (
    as_flag,
    as_split,
    find_columns,
    find_flags,
    find_identifiers,
    is_repeated,
)
from trunkhub.data.sources.folders import by_folders_choice, leaves_of
from trunkhub.data.sources.identifiers import is_identifier, names_an_object
from trunkhub.data.sources.options import NO_LABELS, SourceOptions, UnclearDataError
from trunkhub.data.sources.tables import Table

OTHER = "other:"
"""Starts the name of a column without a role, which may yet turn out to be the label."""
_NEVER_A_LABEL = re.compile(
    r"|id|index|no|#|unnamed.*|(.*[ _])?(width|height|size|bytes|url|licen[sc]e|date|time|md5)"
    r"|caption|text|description|prompt|notes?|comments?|format|channels|embedding",
    re.IGNORECASE,
)
_OF_A_CLASS = re.compile("label|class|categor|species|breed|synset|wnid", re.IGNORECASE)


def columns_by_role(table: Table, options: SourceOptions) -> dict[str, Names]:
    """Return every column but that of the images, under its role or else under OTHER."""
    headings = [
        "" if place == table.image_column else heading
        for place, heading in enumerate(table.headings)
    ]
    places = find_columns(headings, options)
    places.pop("path", None)
    for place in places.values():
        if is_repeated(headings, place):
            raise InputError(f"{table.file} has two columns called {headings[place]!r}; rename one")
    columns = {role: Names.of(table.columns[place]) for role, place in places.items()}

    others = {}
    # Columns before the images come last, as they often number the rows.
    for place in sorted(range(len(headings)), key=lambda place: place < table.image_column):
        if headings[place] and place not in places.values() and any(table.columns[place]):
            others[headings[place]] = Names.of(table.columns[place])

    if "split" in columns:
        columns["split"] = _stated_splits(columns["split"], table)
    else:
        columns["split"] = _take_splits(others, table, has_label="label" in columns)
    for role, place in find_identifiers(headings, places).items():
        if headings[place] in others:
            columns[role] = others[headings[place]]
    if not table.has_header and len(others) == 1 and options.label is None:
        columns["label"] = others.popitem()[1]
    return columns | {OTHER + heading: names for heading, names in others.items()}


def _stated_splits(cells: Names, table: Table) -> Names:
    def read(cell: str) -> str | None:
        row = int(cells.matching(cell.__eq__).argmax())
        return as_split(cell, table.where(row))

    return cells.renamed(read)


def _take_splits(others: dict[str, Names], table: Table, *, has_label: bool) -> Names:
    """Take a column of split names, or 0/1 columns such as `is_train`, out of `others`."""
    for heading, names in others.items():
        splits = set(map(_split_in, names.distinct[:6]))
        if len(names.distinct) <= 5 and "train" in splits and splits & {"val", "test"}:
            _log_split_column(table, heading)
            return others.pop(heading).renamed(_split_in)

    binary = {heading: list(names) for heading, names in others.items() if _is_binary(names)}
    flags = find_flags(binary, split_name(table.file.parent.name) or table.file.name)
    if not has_label and len(binary) > len(flags):
        # Among one-hot columns, a bare "train" is a class.
        flags = {split: heading for split, heading in flags.items() if not split_name(heading)}
    row_splits = Names.repeated(None, len(table.lines))
    for split, heading in flags.items():
        _log_split_column(table, heading)
        row_splits = row_splits.replaced(
            ~row_splits.given & others.pop(heading).matching(as_flag), split
        )
    omitted = next((split for split in ("train", "test") if split not in flags), NO_SPLIT)
    return row_splits.filled(omitted) if flags else row_splits


def _log_split_column(table: Table, heading: str) -> None:
    message = "%s: taking the splits from the column %r; ::splits=sampled ignores them"
    log.info(message, table.file.name, heading)


def _split_in(value: str) -> str:
    """Read such values as `Training` and `PublicTest`. Any other is in no split."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", value)
    return next(filter(None, map(split_name, words)), NO_SPLIT) if len(words) < 3 else NO_SPLIT


def _is_binary(names: Names) -> bool:
    return all(as_flag(name) is not None for name in names.distinct)


def with_label(listing: Listing, source: object, rival: list[str] | None = None) -> Listing:
    """Find the label of a table that has no such heading, where only one reading is plausible.

    Args:
        listing: The table's rows.
        source: The table's name in messages.
        rival: The paths of the images, if their folders may be the classes instead.

    Raises:
        UnclearDataError: If a column may be the label, but need not be.
    """
    others = {
        heading: names
        for heading, names in listing.columns_under(OTHER).items()
        if not _NEVER_A_LABEL.fullmatch(heading) and not (rival and is_identifier(heading))
    }
    if "label" in listing.columns or not others:
        return listing
    if len(others) > 1 and all(map(_is_binary, others.values())):
        log.info("%s: taking %d columns of 0 and 1 as the classes", source, len(others))
        return _with_one_hot_labels(listing, others)
    heading = _plain_label(others, has_rival=bool(rival))
    if heading is not None:
        log.info("%s: taking the column %r as the label; ::label= names another", source, heading)
        return listing.with_columns(label=others[heading])

    possible = {
        heading: names
        for heading, names in others.items()
        if names.repeats() or (len(others) == 1 and len(names.distinct) > 1)
    }
    leaves = leaves_of(listing.paths.tolist())
    repeats_folders = any(
        _OF_A_CLASS.search(heading) and leaves.given.all() and is_one_to_one(names, leaves)
        for heading, names in possible.items()
    )
    if not possible or (rival and repeats_folders):
        return listing
    choices = {f"::label={heading}": _in_brief(names) for heading, names in possible.items()}
    if rival:
        choices |= by_folders_choice(rival)
    raise UnclearDataError(f"no column of {source} is called label", choices | NO_LABELS)


def _plain_label(others: Mapping[str, Names], *, has_rival: bool) -> str | None:
    """Return the only other column, or without a header the first of a list's class numbers."""
    if not all(map(str.isdecimal, others)):
        heading = next(iter(others))
        is_alone = len(others) == 1 and not has_rival
        return heading if is_alone and not names_an_object(heading) else None
    varying = [heading for heading, names in others.items() if names.repeats()] or [*others][:1]
    are_numbers = all(name.isdecimal() for heading in varying for name in others[heading].distinct)
    return varying[0] if len(varying) == 1 or are_numbers else None


def _with_one_hot_labels(listing: Listing, columns: Mapping[str, Names]) -> Listing:
    marks = np.stack([names.matching(as_flag) for names in columns.values()], axis=1)  # (N, K)
    combinations, rows = np.unique(marks, axis=0, return_inverse=True)
    headings = np.array(list(columns))
    labels = Names.of("|".join(headings[marked]) for marked in combinations).take(rows.ravel())
    return listing.with_columns(
        label=labels, split=listing.splits.replaced(~labels.given, NO_SPLIT)
    )


def is_one_to_one(one: Names, other: Names) -> bool:
    return one.determines(other) and other.determines(one)


def _in_brief(names: Names) -> str:
    some = ", ".join(names.distinct[:3]) + (", ..." if len(names.distinct) > 3 else "")
    return f"has {len(names.distinct):,} classes: {some:.80}"
