"""Tables of one row an image, written a batch at a time as CSV or Parquet."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute, csv, parquet

from trunkhub.files import atomic_write, replacing_only

SUFFIXES = (".csv", ".parquet")
_FIRST_COLUMNS = (["path", "label", "prediction", "score"], ["path", "label", "score", "known"])


def holds_predictions(path: Path) -> bool:
    """Tell whether `predict` or `eval --predictions` wrote a CSV or Parquet file."""
    if path.suffix.lower() == ".parquet":
        return parquet.read_schema(path).names[:4] in _FIRST_COLUMNS
    with path.open("rb") as stream:  # Arrow quotes the header, and a spreadsheet would not
        start = stream.read(64)
    return any(start.startswith('"{}"'.format('","'.join(c)).encode()) for c in _FIRST_COLUMNS)


rows_guard = replacing_only("a table of predictions", holds_predictions)


@contextmanager
def write_rows(path: Path, types: Mapping[str, str]) -> Iterator[Callable[..., None]]:
    """Yield the call that appends columns of these Arrow types. The file appears once whole."""
    schema = pa.schema(types.items())
    is_csv = path.suffix.lower() == ".csv"
    writer = csv.CSVWriter if is_csv else parquet.ParquetWriter
    with atomic_write(path, rows_guard) as tmp, writer(str(tmp), schema) as file:

        def append(**columns: Any) -> None:
            arrays = pa.table(columns, schema).columns
            file.write_table(pa.table([*map(_no_formula, arrays)] if is_csv else arrays, schema))

        yield append


def _no_formula(column: Any) -> Any:
    """A spreadsheet computes a cell that starts with one of these signs, unless a quote leads."""
    if not pa.types.is_string(column.type):
        return column
    return compute.replace_substring_regex(column, r"^([=+@\t\r-])", r"'\1")
