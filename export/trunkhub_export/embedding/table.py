"""The files that `embed` leaves: Parquet, or `.npy` with a table of its rows beside it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub.core.errors import as_option
from trunkhub.core.files import atomic_write, replacing_only
from trunkhub.core.version import __version__
from trunkhub.data.dataset import UNLABELLED, ImageSet
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.model_folder import sha256_of
from trunkhub.formats.results import DataRecord, Record
from trunkhub.formats.versions import read_json
from trunkhub_export.arrays import Ints
from trunkhub_export.running.cache import Block

FORMAT = 1
KEY = "trunkhub"

_ARRAY_KEY = "trunkhub.array_sha256"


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

    def job(self) -> dict[str, Any]:
        """Return what two jobs share if they compute the same embeddings."""
        record = self.model_dump(mode="json", exclude={"trunkhub_version", "model"})
        return {**record, "data": self.data.fingerprint}


def table_of(out: Path) -> Path:
    """Return the file that names the rows of `out`. Where Arrow is missing, it is JSON."""
    if out.suffix.lower() != ".npy":
        return out
    return out.with_suffix(".rows.parquet" if find_spec("pyarrow") else ".rows.json")


def refuse_to_replace(out: Path, info: EmbeddingsInfo) -> None:
    """Let a repeated job replace its own files, and nothing else."""

    def is_ours(path: Path) -> bool:
        stored, array_hash = _read_table(table_of(out))
        if stored.job() != info.job():
            return False
        return path == table_of(out) or array_hash == sha256_of(path)

    guard = replacing_only("these embeddings", is_ours, f"add {as_option('overwrite', True)}")
    guard(out)
    guard(table_of(out))


def _read_table(table: Path) -> tuple[EmbeddingsInfo, str]:
    """Return a table's record, and the hash of its array if it has one."""
    if table.suffix == ".json":
        record = read_json(table)
        return EmbeddingsInfo.model_validate(record[KEY]), record[_ARRAY_KEY]
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(table).metadata
    info = EmbeddingsInfo.model_validate_json(metadata[KEY.encode()])
    return info, metadata.get(_ARRAY_KEY.encode(), b"").decode()


def write_embeddings(
    out: Path, info: EmbeddingsInfo, images: ImageSet, blocks: Iterable[Block], count: int
) -> None:
    """Write `count` rows, one block at a time."""
    with ExitStack() as files:
        table = files.enter_context(atomic_write(table_of(out)))
        array = None
        if table_of(out) != out:
            array = files.enter_context(atomic_write(out))
            blocks = _also_to_npy(array, blocks, (count, info.num_features))
        if array and table.suffix == ".json":
            _write_json(table, info, images, blocks, array)
        else:
            _write_parquet(table, info, images, blocks, array)


def _write_parquet(
    table: Path, info: EmbeddingsInfo, images: ImageSet, blocks: Iterable[Block], array: Path | None
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    fields = [("path", pa.string()), ("label", pa.string())]
    if array is None:
        fields.append(("embedding", pa.list_(pa.float32(), info.num_features)))
    schema = pa.schema(fields, metadata={KEY: info.model_dump_json()})
    # Dictionaries and statistics of floats cost time and save nothing.
    options = {"use_dictionary": ["label"], "write_statistics": ["path", "label"]}
    with pq.ParquetWriter(table, schema, **options) as writer:
        for rows, features in blocks:
            if len(rows):
                embeddings = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
                columns = {**_names_of(images, rows), "embedding": embeddings}
                writer.write_table(
                    pa.table([columns[name] for name in schema.names], schema=schema)
                )
        if array:
            writer.add_key_value_metadata({_ARRAY_KEY: sha256_of(array)})


def _write_json(
    table: Path, info: EmbeddingsInfo, images: ImageSet, blocks: Iterable[Block], array: Path
) -> None:
    rows = np.concatenate([rows for rows, _ in blocks])  # which also writes the array
    record = {KEY: info.model_dump(mode="json"), _ARRAY_KEY: sha256_of(array)}
    table.write_text(json.dumps(record | _names_of(images, rows)), encoding="utf-8")


def _names_of(images: ImageSet, rows: Ints) -> dict[str, Any]:
    labels = images.labels[rows]
    return {
        "path": [images.path(row) for row in rows],
        "label": [None if label == UNLABELLED else images.classes[label] for label in labels],
    }


def _also_to_npy(path: Path, blocks: Iterable[Block], shape: tuple[int, int]) -> Iterator[Block]:
    # Appending, unlike a memory map, keeps the written pages out of this process's memory.
    with path.open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for rows, features in blocks:
            stream.write(features.astype("<f4").tobytes())
            yield rows, features
