"""The files that `embed` leaves: Parquet, or `.npy` with a table of its rows beside it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trunkhub.data.dataset import UNLABELLED, ImageSet
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.errors import InputError
from trunkhub.files import staged
from trunkhub.formats.results import DataRecord, Record
from trunkhub.version import __version__
from trunkhub_export.metadata import Floats

FORMAT = 1
KEY = b"trunkhub"

Block = tuple[NDArray[np.int64], Floats]


class EmbeddingsInfo(Record):
    """The JSON record under the key `trunkhub` of the table's metadata."""

    format: int = FORMAT
    trunkhub_version: str = __version__
    model: str
    weights_hash: str
    runtime: str
    variant: str
    preprocessing: Preprocessing
    num_features: int
    normalized: bool
    data: DataRecord

    def identity(self) -> dict[str, Any]:
        """Return what two jobs share if they compute the same embeddings."""
        record = self.model_dump(mode="json", exclude={"trunkhub_version", "model"})
        return {**record, "data": self.data.fingerprint}


def table_of(out: Path) -> Path:
    """Return the Parquet file that names the rows of `out`."""
    return out.with_suffix(".rows.parquet") if out.suffix.lower() == ".npy" else out


def refuse_to_replace(out: Path, info: EmbeddingsInfo) -> None:
    """Let a repeated job replace its own files, and nothing else."""
    if (existing := next((file for file in (out, table_of(out)) if file.exists()), None)) is None:
        return
    with suppress(OSError, ValueError, KeyError, pa.ArrowException):
        stored = (pq.read_schema(table_of(out)).metadata or {})[KEY]
        if EmbeddingsInfo.model_validate(json.loads(stored)).identity() == info.identity():
            return
    raise InputError(
        f"{existing} exists and does not hold these embeddings; "
        "choose another name, or add --overwrite"
    )


def write_embeddings(
    out: Path, info: EmbeddingsInfo, images: ImageSet, blocks: Iterable[Block], count: int
) -> None:
    """Write `count` rows, one block at a time."""
    fields = [("path", pa.string()), ("label", pa.string())]
    if table_of(out) == out:
        fields.append(("embedding", pa.list_(pa.float32(), info.num_features)))
    schema = pa.schema(fields, metadata={KEY: info.model_dump_json()})
    with ExitStack() as files:
        table = files.enter_context(staged(table_of(out)))
        if table_of(out) != out:
            array = files.enter_context(staged(out))
            blocks = _also_to_npy(array, blocks, (count, info.num_features))
        # Dictionaries and statistics of floats cost time and save nothing.
        options = {"use_dictionary": ["label"], "write_statistics": ["path", "label"]}
        with pq.ParquetWriter(table, schema, **options) as writer:
            for rows, features in blocks:
                if len(rows):
                    writer.write_table(_table(schema, images, rows, features))


def _table(schema: pa.Schema, images: ImageSet, rows: NDArray[np.int64], features: Floats) -> Any:
    labels = images.labels[rows]
    columns = {
        "path": [images.path(row) for row in rows],
        "label": [None if label == UNLABELLED else images.classes[label] for label in labels],
        "embedding": pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1]),
    }
    return pa.table([columns[name] for name in schema.names], schema=schema)


def _also_to_npy(path: Path, blocks: Iterable[Block], shape: tuple[int, int]) -> Iterator[Block]:
    # Appending, unlike a memory map, keeps the written pages out of this process's memory.
    with path.open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for rows, features in blocks:
            stream.write(features.astype("<f4").tobytes())
            yield rows, features
