"""Tables of one row an image, written a batch at a time as CSV or Parquet.

Only Parquet needs Arrow, which the runtime does without.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trunkhub.core.files import atomic_write, replacing_only

SUFFIXES = (".csv", ".parquet")
# A spreadsheet computes a cell that starts with one of these signs, unless an apostrophe leads.
# Text that has such apostrophes of its own gets one more, so that reading it back is exact.
_LIKE_A_FORMULA = re.compile(r"'*[=+@\t\r-]")
_FIRST_COLUMNS = (["path", "label", "prediction", "score"], ["path", "label", "score", "known"])


def holds_predictions(path: Path) -> bool:
    """Tell whether `predict` or `eval --predictions` wrote a CSV or Parquet file."""
    if path.suffix.lower() == ".parquet":
        from pyarrow import parquet

        return parquet.read_schema(path).names[:4] in _FIRST_COLUMNS
    with path.open("rb") as stream:  # we quote the header, and a spreadsheet would not
        start = stream.read(64)
    for columns in _FIRST_COLUMNS:
        header = ",".join(f'"{name}"' for name in columns)
        if start.startswith(header.encode()):
            return True
    return False


rows_guard = replacing_only("a table of predictions", holds_predictions)


@contextmanager
def write_rows(path: Path, types: Mapping[str, str]) -> Iterator[Callable[..., None]]:
    """Yield the call that appends columns of these Arrow types. The file appears once whole."""
    open_writer = _csv_writer if path.suffix.lower() == ".csv" else _parquet_writer
    with atomic_write(path, rows_guard) as tmp, open_writer(tmp, types) as append:
        yield append


@contextmanager
def _parquet_writer(path: Path, types: Mapping[str, str]) -> Iterator[Callable[..., None]]:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema(types.items())
    with parquet.ParquetWriter(str(path), schema) as file:
        yield lambda **columns: file.write_table(pa.table(columns, schema))


@contextmanager
def _csv_writer(path: Path, types: Mapping[str, str]) -> Iterator[Callable[..., None]]:
    """`csv` cannot quote all text and yet leave a missing value empty before Python 3.12."""
    with path.open("w", encoding="utf-8", newline="") as file:

        def append(**columns: Any) -> None:
            for row in zip(*(columns[name] for name in types), strict=True):
                file.write(",".join(map(_cell, row, types.values())) + "\n")

        file.write(",".join(_cell(name, "string") for name in types) + "\n")
        yield append


def _cell(value: Any, kind: str) -> str:
    if value is None:
        return ""
    if kind == "bool":
        return "true" if value else "false"
    if kind != "string":
        return str(value)
    text = f"'{value}" if _LIKE_A_FORMULA.match(value) else value
    return '"' + text.replace('"', '""') + '"'


def without_formula_guard(cell: str) -> str:
    """Undo the apostrophe that keeps a cell such as `-bag` as text in a spreadsheet."""
    return cell[1:] if cell.startswith("'") and _LIKE_A_FORMULA.match(cell) else cell
