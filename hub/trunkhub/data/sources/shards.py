"""Uncompressed Arrow files with a column of images, in which any row lies at a known offset."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trunkhub.core.errors import InputError, first_line

_BATCH_BYTES = 1 << 25


def write_shard(file: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write batches, joined into large ones: opening a shard costs a disk seek for each."""
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_file(sink, schema) as writer:
        waiting = []
        size = 0
        for batch in batches:
            waiting.append(batch)
            size += batch.nbytes
            if size >= _BATCH_BYTES:
                writer.write_table(pa.Table.from_batches(waiting).combine_chunks())
                waiting = []
                size = 0
        writer.write_table(pa.Table.from_batches(waiting, schema).combine_chunks())


def read_shard(file: Path) -> tuple[pa.Table, NDArray[np.int64]]:
    """Map a shard, and return its other columns and each image's (offset, length) in the file."""
    try:
        with pa.memory_map(str(file)) as source:
            mapped = source.read_buffer()
        table = pa.ipc.open_file(mapped).read_all()
        spans = [np.empty((0, 2), np.int64)]
        for chunk in table["image"].chunks:
            _, ends, contents = chunk.buffers()
            # The buffers point into the memory map, so their addresses give offsets in the file.
            start = contents.address - mapped.address if contents.size else 0
            if chunk.type != pa.large_binary() or not 0 <= start <= mapped.size:
                raise ValueError("its images are compressed or of another type")
            offsets = np.frombuffer(ends, np.int64, len(chunk) + 1)
            spans.append(np.stack([start + offsets[:-1], np.diff(offsets)], axis=1))
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        cause = first_line(error)
        raise InputError(f"cannot read the shard {file}: {cause}; pack the data again") from error
    others = table.drop_columns("image")
    # `take` copies, which lets go of the map and of every page that it has touched.
    copied = others.take(np.arange(len(others))) if others.num_columns else pa.table({})
    return copied, np.concatenate(spans)
