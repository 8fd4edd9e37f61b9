"""The packed format: Arrow shards, and one JSON file that lists them and names the classes."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from trunkhub.core.errors import InputError
from trunkhub.core.options import describe
from trunkhub.data.listing import COLUMNS, Listing
from trunkhub.data.sources.arrow import listing_of
from trunkhub.data.sources.readers import SpanReader
from trunkhub.data.sources.shards import read_shard
from trunkhub.data.sources.tree import INDEX_FILE
from trunkhub.formats.versions import check_format, read_json

FORMAT = 1
SCHEMA = pa.schema([*((name, pa.large_string()) for name in COLUMNS), ("image", pa.large_binary())])


class PackIndex(BaseModel):
    format: int = FORMAT
    name: str
    classes: tuple[str, ...]
    class_sets: dict[str, tuple[str, ...]]
    notes: tuple[str, ...]
    shards: dict[str, int]
    """Each shard's file name and number of rows, in order."""
    pixel_range: tuple[float, float] | None = None


def list_packed(root: Path) -> Listing:
    file = root / INDEX_FILE
    record = read_json(file)
    check_format(record.get("format"), FORMAT, str(file))
    try:
        index = PackIndex.model_validate(record)
    except ValidationError as error:
        raise InputError(f"{file} is damaged: {describe(error)}") from error
    if not index.shards or any(Path(name).name != name for name in index.shards):
        raise InputError(f"{file} is damaged: it must name shards in its own folder")
    tables = []
    spans = []
    for name, rows in index.shards.items():
        table, offsets = read_shard(root / name)
        if len(table) != rows or tuple(table.column_names) != COLUMNS:
            raise InputError(f"{root / name} is not the shard that {file.name} lists; pack again")
        tables.append(table)
        spans.append((root / name, offsets))
    return replace(
        listing_of(SpanReader.over(spans), pa.concat_tables(tables)),
        class_order=index.classes,
        class_sets=index.class_sets,
        notes=index.notes,
        name=index.name,
        pixel_range=index.pixel_range,
    )
