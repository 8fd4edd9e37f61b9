"""From Arrow tables to listings. Only Parquet files, tar shards and packs need Arrow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trunkhub.data.listing import Listing, SourceReader, as_paths
from trunkhub.data.names import BLANK, Names

_ROWS_AT_ONCE = 65536  # so that a million paths are never Python strings all at once


def texts(values: Iterable[str | None]) -> pa.Array:
    """Make an Arrow string column."""
    return pa.array(values, pa.large_string())


def listing_of(reader: SourceReader, table: pa.Table) -> Listing:
    """Build a listing from a table of text, whose columns are named by their roles."""
    parts = (
        table["path"].slice(start, _ROWS_AT_ONCE).to_numpy()
        for start in range(0, len(table), _ROWS_AT_ONCE)
    )
    paths = np.concatenate([as_paths([]), *map(as_paths, parts)])
    columns = {role: _names(table[role]) for role in table.column_names if role != "path"}
    return Listing(reader, paths, columns)


def _names(column: pa.ChunkedArray) -> Names:
    if column.null_count == len(column):
        return Names.repeated(None, len(column))
    encoded = pc.dictionary_encode(column.combine_chunks())
    codes = encoded.indices.fill_null(BLANK).to_numpy().astype(np.int64)
    names = Names(codes, tuple(encoded.dictionary.to_pylist()))
    return names.renamed(str) if "" in names.distinct else names


@dataclass(frozen=True)
class ColumnReader:
    """Reads image files that are held in memory."""

    contents: pa.ChunkedArray

    def read(self, row: int) -> bytes:
        return self.contents[row].as_py() or b""

    def take(self, rows: NDArray[np.int64]) -> "ColumnReader":
        return replace(self, contents=self.contents.take(rows))
