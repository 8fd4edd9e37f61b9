"""The rows of JSON files, workbooks and Parquet tables, as text."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from trunkhub.core.errors import InputError, first_line
from trunkhub.data.sources.columns import as_text, find_columns
from trunkhub.data.sources.options import SourceOptions
from trunkhub.formats.rows import without_formula_guard

Row = tuple[int, list[str]]
"""A line's number and its cells."""


def sheet_rows(file: Path) -> dict[str, list[Row]]:
    """Read every sheet of a workbook, by its name."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(file) as book:
            sheets = [book.get_sheet_by_name(name) for name in book.sheet_names]
            return {sheet.name: _sheet(sheet.to_python(skip_empty_area=False)) for sheet in sheets}
    except (CalamineError, OSError) as error:
        cause = first_line(error)
        raise InputError(f"cannot read {file} ({cause}); save the sheet as CSV") from error


def _sheet(values: Iterable[Sequence[object]]) -> list[Row]:
    """A CSV file that is saved as a workbook keeps the apostrophes of its guarded cells."""
    return [(line, list(map(without_formula_guard, cells))) for line, cells in _rows(values)]


def parquet_rows(file: Path) -> list[Row]:
    """Read a Parquet file that names its images, as a header and rows."""
    from trunkhub.data.sources.parquet import plain_columns

    columns = plain_columns(file)
    return _rows([list(columns), *zip(*columns.values(), strict=True)])


def _rows(values: Iterable[Sequence[object]]) -> list[Row]:
    rows = ((line, list(map(as_text, row))) for line, row in enumerate(values, 1))
    return [(line, cells) for line, cells in rows if any(cells)]


def json_rows(text: str, file: Path, options: SourceOptions) -> list[Row]:
    """Read objects as the rows of a table whose header is their keys. Nested values stay out."""
    keys: list[str] = []  # grows with the rows, which are padded later
    known: set[str] = set()
    used: set[str] = set()
    rows = [(0, keys)]
    for line, row in _objects(text, file):
        if not known.issuperset(row):
            keys += [key for key in row if key not in known]
            known.update(row)
            used = {keys[place] for place in find_columns(keys, options).values()}
        cells = []
        for key in keys:
            value = row.get(key)
            if isinstance(value, list | dict):
                value = _join_labels(value, f"{file}, line {line}") if key in used else None
            cells.append(sys.intern(as_text(value)))  # a million rows share each class's name
        if row:
            rows.append((line, cells))
    return rows


def _join_labels(value: list[Any] | dict[str, Any], where: str) -> str:
    if isinstance(value, dict) or any(isinstance(each, list | dict) for each in value):
        raise InputError(f"{where} has the value {value!r:.60}; one name or one integer is needed")
    return "|".join(map(as_text, value))


def _objects(text: str, file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Read objects one after another, whether as lines or as one array."""
    decoder = json.JSONDecoder()
    between = re.compile(r"[\s,\[\]]*")
    line = 1
    start = 0
    end = 0
    while True:
        gap = between.match(text, end)
        if not gap or gap.end() >= len(text):
            return
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            row, end = decoder.raw_decode(text, start)
        except ValueError as error:
            cause = first_line(error)
            raise InputError(f"{file}, line {line} is not valid JSON: {cause}") from error
        if not isinstance(row, dict):
            example = '{"path": ..., "label": ...}'
            raise InputError(f"{file}, line {line} should be an object such as {example}")
        yield line, row
