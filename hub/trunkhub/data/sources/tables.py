"""Reading CSV, TSV and JSON Lines files as people and spreadsheets save them."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trunkhub.console import log
from trunkhub.data.images import IMAGE_SUFFIXES
from trunkhub.data.sources.columns import as_name, check_label, find_columns, is_repeated
from trunkhub.errors import InputError, first_line

Record = dict[str, str | None]
"""The values of one row by role: path, label, split, domain and group."""

_SEPARATORS = ",\t;| "
_HEADER_WITHIN = 50
# Code fences and comments. One that could be a row or a header of several columns stays.
_REMARK = re.compile(r"^(```\w*|(#|//) [^,;|\t\n]*)$", re.MULTILINE)


def read_records(file: Path, label: str | None) -> Iterator[tuple[int, Record]]:
    """Yield the line number and record of each row that is not empty. Values stay text."""
    text = _REMARK.sub("", read_text(file))
    if re.match(r"\s*(\[\s*)?\{", text):
        return _json_records(text, file, label)
    return _separated_records(text, file, label)


def read_text(file: Path) -> str:
    try:
        contents = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {first_line(error)}") from error
    if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in contents[:2]:
        encodings = ["utf-16-be" if contents[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]  # the second is Excel's default on Western Windows
    for encoding in encodings:
        try:
            text = contents.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    raise InputError(f"{file} is not text; save it as CSV in UTF-8")


def _json_records(text: str, file: Path, label: str | None) -> Iterator[tuple[int, Record]]:
    """Read objects one after another, whether as lines or as one array."""
    decoder, between = json.JSONDecoder(), re.compile(r"[\s,\[\]]*")
    columns: dict[tuple[str, ...], dict[str, int]] = {}
    line, start, end = 1, 0, 0
    while (gap := between.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        where = f"{file}, line {line}"
        try:
            row, end = decoder.raw_decode(text, start)
        except ValueError as error:
            raise InputError(f"{where} is not valid JSON: {first_line(error)}") from error
        if not isinstance(row, dict):
            raise InputError(f'{where} should be an object such as {{"path": ..., "label": ...}}')
        if (keys := tuple(row)) not in columns:
            columns[keys] = find_columns(keys, label)
        values: list[Any] = list(row.values())
        if row:
            yield line, {role: as_name(values[at], where) for role, at in columns[keys].items()}
    check_label([key for keys in columns for key in keys], label, file)


def _separated_records(text: str, file: Path, label: str | None) -> Iterator[tuple[int, Record]]:
    separator, first, header = _find_header(text, file, label)
    columns = _roles(header, file, label)
    for line, cells in _rows(text, separator, file):
        if line < first or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{file}, line {line} has {len(cells)} values for {len(header)} columns; "
                f"put quotes around a value that holds {separator!r}"
            )
        yield line, {role: cells[at] for role, at in columns.items() if at < len(cells)}


def _rows(text: str, separator: str, file: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        where = f"{file}, line {reader.line_num}"
        raise InputError(f"{where} cannot be read: {error}; is a quote left open?") from error


def _find_header(text: str, file: Path, label: str | None) -> tuple[str, int, list[str]]:
    """Return the separator, the first line of data and the headings, passing over any title."""
    head = "\n".join(text[:100_000].split("\n")[:_HEADER_WITHIN])
    candidates = []
    for separator in _SEPARATORS:
        rows = [row for row in _rows(head, separator, file) if any(row[1])]
        for (line, cells), following in itertools.zip_longest(rows, rows[1:]):
            if any(map(_names_an_image, cells)):  # the data begins
                if len(cells) <= 2 and line == rows[0][0]:
                    header = ["path" if _names_an_image(cell) else "label" for cell in cells]
                    candidates.append(((separator != " ", len(cells), 0), separator, line, header))
                break
            roles = find_columns(cells, label)
            below = [*map(_names_an_image, following[1] if following else [])][: len(cells)]
            if any(below) and not ("path" in roles and below[roles["path"] :][:1] == [True]):
                # Whatever its heading, the column of file names is the path.
                at = below.index(True)
                cells = ["path" if place == at else cell for place, cell in enumerate(cells)]
                roles = find_columns(cells, label)
            if "path" in roles:
                score = (separator != " ", len(roles), sum(map(bool, cells)))
                candidates.append((score, separator, line + 1, cells))
    if not candidates:
        raise InputError(f"{file} has no column of image paths; start it with the line path,label")
    # A space is the separator only where nothing else finds a label.
    best = max(candidates, key=lambda found: (min(found[0][1], 2), *found[0], found[2]))
    return best[1:]


def _roles(header: list[str], file: Path, label: str | None) -> dict[str, int]:
    check_label(header, label, file)
    columns = find_columns(header, label)
    for at in columns.values():
        if is_repeated(header, at):
            raise InputError(f"{file} has two columns called {header[at]!r}; rename one")
    others = [at for at, heading in enumerate(header) if heading and at not in columns.values()]
    if "label" not in columns and len(others) == 1:
        log.info("%s: taking the column %r as the label", file.name, header[others[0]])
        columns["label"] = others[0]
    elif "label" not in columns and others:
        names = ", ".join(header[at] for at in others)
        log.warning("%s has no label column; add ::label=COLUMN with one of %s", file.name, names)
    return columns


def _names_an_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)
