"""Reading CSV, TSV and JSON Lines files as people and spreadsheets save them."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from trunkhub.console import log
from trunkhub.data.images import IMAGE_SUFFIXES
from trunkhub.data.listing import split_name
from trunkhub.data.sources.columns import as_name, check_columns, find_columns
from trunkhub.data.sources.options import SourceOptions
from trunkhub.data.sources.roles import Record, Roles
from trunkhub.errors import InputError, first_line

_SEPARATORS = ",\t;| "
_HEADER_WITHIN = 50
_SAMPLED_ROWS = 1000
_MOST_OPEN_QUOTES = 20
_END = "\uffff"  # follows the last row, and lands in a cell if a quote is open
# Code fences and comments. One that could be a row or a header of several columns stays.
_REMARK = re.compile(r"^(```\w*|(#|//) [^,;|\t\n]*)$", re.MULTILINE)


def read_records(file: Path, options: SourceOptions) -> Iterator[tuple[int, Record]]:
    """Yield the line number and record of each row that is not empty. Values stay text."""
    text = _REMARK.sub("", read_text(file, options.encoding))
    if re.match(r"\s*(\[\s*)?\{", text):
        return _json_records(text, file, options)
    return _separated_records(text, file, options)


def read_text(file: Path, encoding: str | None = None) -> str:
    """Read a file in Unicode or Windows-1252 (Excel's default), and normalise its line endings."""
    from bs4 import UnicodeDammit  # slow to import, and most sources have no text file

    try:
        contents = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {first_line(error)}") from error
    # UnicodeDammit knows UTF-16 only by its byte-order mark; json names it without one too.
    # Latin-1 accepts any bytes, so chardet is never asked, whether it is installed or not.
    encodings = [encoding or json.detect_encoding(contents), "windows-1252", "latin-1"]
    decoded = UnicodeDammit(contents or b"\n", user_encodings=encodings)  # it warns of empty input
    text = decoded.unicode_markup or ""
    used = codecs.lookup(decoded.original_encoding or "utf-8").name
    if encoding and used != codecs.lookup(encoding).name:
        raise InputError(f"{file} is not in {encoding}; change or drop ::encoding=")
    if "\0" in text or (used == "iso8859-1" and not encoding):
        raise InputError(f"{file} is not Unicode text; save it as CSV in UTF-8, or add ::encoding=")
    if used == "cp1252" and not encoding:
        message = "%s is not Unicode, and is read as Windows-1252; for another, add ::encoding=NAME"
        log.warning(message, file.name)
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _json_records(text: str, file: Path, options: SourceOptions) -> Iterator[tuple[int, Record]]:
    roles: dict[tuple[str, ...], Roles] = {}
    sample = itertools.islice(_objects(text, file), 0, None, _sampling_step(text))
    objects = [row for _, row in sample]
    for line, row in _objects(text, file):
        if (keys := tuple(row)) not in roles:
            alike = (_as_texts(other) for other in objects if tuple(other) == keys)
            roles[keys] = Roles(keys, alike, file, options)
        texts = _as_texts(row)
        for at in roles[keys].columns.values():
            texts[at] = as_name(row[keys[at]], f"{file}, line {line}")
        if row:
            yield line, roles[keys](texts)
    check_columns([key for keys in roles for key in keys], options, file)


def _as_texts(row: dict[str, Any]) -> list[str | None]:
    return [None if value is None else str(value) for value in row.values()]


def _objects(text: str, file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Read objects one after another, whether as lines or as one array."""
    decoder = json.JSONDecoder()
    between = re.compile(r"[\s,\[\]]*")
    line = 1
    start = 0
    end = 0
    while (gap := between.match(text, end)) and gap.end() < len(text):
        line = line + text.count("\n", start, gap.end())
        start = gap.end()
        where = f"{file}, line {line}"
        try:
            row, end = decoder.raw_decode(text, start)
        except ValueError as error:
            raise InputError(f"{where} is not valid JSON: {first_line(error)}") from error
        if not isinstance(row, dict):
            raise InputError(f'{where} should be an object such as {{"path": ..., "label": ...}}')
        yield line, row


def _separated_records(
    text: str, file: Path, options: SourceOptions
) -> Iterator[tuple[int, Record]]:
    separator, first, header = _find_header(text, file, options)
    check_columns(header, options, file)
    text = _without_open_quotes(text, separator, len(header), file)
    rows = partial(_data_rows, text, separator, header, first, file)
    sample = itertools.islice(rows(), 0, None, _sampling_step(text))
    roles = Roles(header, (cells for _, cells in sample), file, options)
    roles.guess_label()
    for line, cells in rows():
        yield line, roles(cells)


def _sampling_step(text: str) -> int:
    return text.count("\n") // _SAMPLED_ROWS + 1


def _data_rows(
    text: str, separator: str, header: list[str], first: int, file: Path
) -> Iterator[tuple[int, list[str]]]:
    for line, cells in _rows(text, separator, file):
        if line < first or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{file}, line {line} has {len(cells)} values for {len(header)} columns; "
                f"put quotes around a value that holds {separator!r}"
            )
        yield line, cells


def _without_open_quotes(text: str, separator: str, width: int, file: Path) -> str:
    """Drop each quote that would swallow the rows below it."""
    for _ in range(_MOST_OPEN_QUOTES):
        if '"' not in text or not (line := _open_quote(text, separator, width, file)):
            return text
        log.warning("%s, line %d has a quote left open, which is ignored", file.name, line)
        lines = text.split("\n")
        lines[line - 1] = "".join(lines[line - 1].rsplit('"', 1))
        text = "\n".join(lines)
    raise InputError(f"{file} has many quotes left open, such as on line {line}; remove them")


def _open_quote(text: str, separator: str, width: int, file: Path) -> int | None:
    end = 0
    try:
        for line, cells in _rows(f"{text}\n{_END}", separator, file):
            if line > end + 1 and any(_holds_rows(cell, separator, width) for cell in cells):
                return end + 1
            end = line
    except InputError:  # the cell has outgrown the reader's limit
        return end + 1 if '"' in text.split("\n")[end] else None
    return None


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Tell a note of several lines from rows that a stray quote has swallowed."""
    later = [line.split(separator) for line in cell.split("\n")[1:]]
    names_images = any(row[1:] and any(map(_names_an_image, row)) for row in later)
    is_regular = len(later) > 2 and len(later[0]) > 1 and len({len(row) for row in later}) == 1
    is_table = width > 2 and {len(row) for row in later} == {width} and f"{separator} " not in cell
    return cell.endswith(_END) or names_images or is_regular or is_table


def _rows(text: str, separator: str, file: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        where = f"{file}, line {reader.line_num}"
        raise InputError(f"{where} cannot be read: {error}; is a quote left open?") from error


def _find_header(text: str, file: Path, options: SourceOptions) -> tuple[str, int, list[str]]:
    """Return the separator, the first line of data and the headings, passing over any title."""
    head = "\n".join(text[:100_000].split("\n")[:_HEADER_WITHIN])
    candidates = []
    for separator in _SEPARATORS:
        rows = [row for row in _rows(head, separator, file) if any(row[1])]
        for (line, cells), following in itertools.zip_longest(rows, rows[1:]):
            if any(map(_names_an_image, cells)):  # the data begins
                if line == rows[0][0] and (
                    len(cells) <= 2 or separator != " " or cells[-1].isdigit()
                ):
                    score = (separator != " ", min(2, len(cells)), 0)
                    candidates.append((score, separator, line, _headings(cells, options.label)))
                break
            roles = find_columns(cells, options)
            below = [*map(_names_an_image, following[1] if following else [])][: len(cells)]
            if any(below) and not ("path" in roles and below[roles["path"] :][:1] == [True]):
                # Whatever its heading, the column of file names is the path.
                at = below.index(True)
                cells = ["path" if place == at else cell for place, cell in enumerate(cells)]
                roles = find_columns(cells, options)
            if "path" in roles:
                score = (separator != " ", len(roles), sum(map(bool, cells)))
                candidates.append((score, separator, line + 1, cells))
    if not candidates:
        raise InputError(
            f"{file}: cannot tell which column has the images; add the line path,label"
        )
    # A space is the separator only where nothing else finds a label.
    best = max(candidates, key=lambda found: (min(found[0][1], 2), *found[0], found[2]))
    _, separator, first, header = best
    if not best[0][2] and len(header) > 2 and "label" in header and not options.label:
        message = "%s has no header, so the label is its column %d; ::label=NUMBER names another"
        log.info(message, file.name, header.index("label") + 1)
    return separator, first, header


def _headings(cells: list[str], label: str | None) -> list[str]:
    """Head the columns of a list without a header: by their numbers, but for the path and label."""
    header = [str(place + 1) for place in range(len(cells))]
    header[path := [*map(_names_an_image, cells)].index(True)] = "path"
    others = [at for at, cell in enumerate(cells) if at != path and not split_name(cell)]
    others.sort(key=lambda at: at < path)  # a column before the path is often a row number
    if others and label not in header:
        header[others[0]] = "label"
    return header


def _names_an_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)
