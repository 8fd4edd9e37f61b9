"""The files that `embed` leaves: Parquet, or `.npy` with a table of its rows beside it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trunkhub.data.dataset import UNLABELLED, ImageSet, first_fingerprint
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.files import OVERWRITE, atomic_write, replacing_only
from trunkhub.formats.model_folder import sha256_of
from trunkhub.formats.results import DataRecord, Record
from trunkhub.version import __version__
from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.extractors.cache import Block

FORMAT = 1
KEY = b"trunkhub"

_ARRAY_KEY = b"trunkhub.array_sha256"


class EmbeddingsInfo(Record):
    """The JSON record under the key `trunkhub` of the table's metadata."""

    format: int = FORMAT
    trunkhub_version: str = __version__
    model: str
    weights_hash: str
    config_hash: str | None = None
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


def refuse_to_replace(out: Path, info: EmbeddingsInfo, images: ImageSet) -> None:
    """Let a repeated job replace its own files, and nothing else."""

    def is_ours(path: Path) -> bool:
        table = pq.read_metadata(table_of(out))
        old = EmbeddingsInfo.model_validate_json(table.metadata[KEY])
        wanted = info.identity()
        if (old.config_hash is None and info.config_hash) or old.data.fingerprint != wanted["data"]:
            wanted |= {"config_hash": None, "data": first_fingerprint(images=images)}  # as in 0.1
        if old.identity() != wanted or path == table_of(out):
            return old.identity() == wanted
        if stored := table.metadata.get(_ARRAY_KEY):
            return stored.decode() == sha256_of(path)
        return np.load(path, mmap_mode="r").shape == (table.num_rows, old.num_features)

    for file in (out, table_of(out)):
        replacing_only("these embeddings", is_ours, OVERWRITE)(file)


def write_embeddings(
    out: Path, info: EmbeddingsInfo, images: ImageSet, blocks: Iterable[Block], count: int
) -> None:
    """Write `count` rows, one block at a time."""
    fields = [("path", pa.string()), ("label", pa.string())]
    if table_of(out) == out:
        fields.append(("embedding", pa.list_(pa.float32(), info.num_features)))
    schema = pa.schema(fields, metadata={KEY: info.model_dump_json()})
    with ExitStack() as files:
        table = files.enter_context(atomic_write(table_of(out)))
        if table_of(out) != out:
            array = files.enter_context(atomic_write(out))
            blocks = _also_to_npy(array, blocks, (count, info.num_features))
        # Dictionaries and statistics of floats cost time and save nothing.
        options = {"use_dictionary": ["label"], "write_statistics": ["path", "label"]}
        with pq.ParquetWriter(table, schema, **options) as writer:
            for rows, features in blocks:
                if len(rows):
                    writer.write_table(_table(schema, images, rows, features))
            if table_of(out) != out:
                writer.add_key_value_metadata({_ARRAY_KEY: sha256_of(array)})


def _table(schema: pa.Schema, images: ImageSet, rows: Ints, features: Floats) -> Any:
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
