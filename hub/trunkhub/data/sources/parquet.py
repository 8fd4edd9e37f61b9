"""Parquet files in the Hugging Face convention: an image column and a label column."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from rich.filesize import decimal

from trunkhub.core.console import log, progress
from trunkhub.core.errors import InputError, TrunkhubError, first_line
from trunkhub.core.files import make_folder
from trunkhub.data.listing import COLUMNS, IDENTIFIER, Listing, SourceReader, splits_of_files
from trunkhub.data.sources.arrow import ColumnReader, listing_of, texts
from trunkhub.data.sources.cache import derive, derived_path
from trunkhub.data.sources.columns import (
    as_name,
    as_split,
    as_text,
    check_columns,
    distinct_names,
    find_columns,
    find_flags,
    find_identifiers,
    flagged_split,
    split_of_flags,
)
from trunkhub.data.sources.labels import with_one_label_each
from trunkhub.data.sources.options import NONE, SourceOptions
from trunkhub.data.sources.readers import SpanReader
from trunkhub.data.sources.shards import read_shard, write_shard
from trunkhub.formats.rows import holds_predictions

IN_MEMORY_BYTES = 200 << 20
_IMAGES = pa.schema([("image", pa.large_binary())])


def holds_images(file: Path) -> bool:
    """Tell a data set from another table, such as embeddings saved beside the photos."""
    with _opened(file) as parquet:
        return _image_column(parquet.schema_arrow) is not None


def plain_columns(file: Path) -> dict[str, list[object]]:
    """Read a table's columns of single values. trunkhub's own embeddings and answers give none."""
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        if b"trunkhub" in (schema.metadata or {}) or holds_predictions(file):
            return {}
        names = [field.name for field in schema if not pa.types.is_nested(field.type)]
        return parquet.read(names).to_pydict() if _image_column(schema) is None else {}


def list_parquet(root: Path, files: Sequence[Path], options: SourceOptions) -> Listing:
    """List the rows of some files. A `split` column, else a file's name, gives their split."""
    names = [file.relative_to(root).as_posix() for file in files]
    tables = []
    order: dict[str, None] = {}
    for file, name, split in zip(files, names, splits_of_files(names), strict=True):
        table, classes = _read_names(file, name, options)
        splits = table["split"].fill_null(split) if split else table["split"]
        tables.append(table.set_column(table.schema.get_field_index("split"), "split", splits))
        order.update(dict.fromkeys(classes or ()))
    joined = pa.concat_tables(tables, promote_options="default")
    if not len(joined):
        raise InputError(f"the Parquet data in {root} has no rows")
    listing = replace(listing_of(_reader(files), joined), class_order=tuple(order))
    if order or options.label == NONE:  # a list of classes leaves no doubt about them
        return listing
    return with_one_label_each(listing, options, names[0])


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {file} as Parquet: {first_line(error)}") from error


def _image_column(schema: pa.Schema) -> str | None:
    """Return the column of image files, as Parquet names it: `image`, or `image.bytes`."""
    columns = {}
    for field in schema:
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            columns[field.name] = f"{field.name}.bytes"
        elif pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type):
            columns[field.name] = field.name
    usual = [columns[name] for name in ("image", "img", "jpg", "png") if name in columns]
    return next(iter([*usual, *columns.values()]), None)


def _read_names(file: Path, name: str, options: SourceOptions) -> tuple[pa.Table, list[str] | None]:
    """Read everything but the images, as columns of text, and the class names if it has any."""
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        count = parquet.metadata.num_rows
        image = _image_column(schema)
        if image is None:
            raise InputError(f"{file} has no column of images, only: {', '.join(schema.names)}")

        headings = [field.name for field in schema if field.name != image.removesuffix(".bytes")]
        check_columns(headings, options, file)
        places = find_columns(headings, options)
        for role, place in find_identifiers(headings, places).items():
            kind = schema.field(headings[place]).type
            if not pa.types.is_nested(kind):
                places[role] = place
        heading_of = {role: headings[place] for role, place in places.items()}
        path_field = image.replace(".bytes", ".path")
        if path_field != image and path_field in (column.path for column in parquet.schema):
            heading_of["path"] = path_field

        # Without a split column, columns such as `is_train` may give the splits.
        flag_headings = []
        if "split" not in heading_of:
            questions = [
                heading for heading in headings if heading.lower().startswith(("is", "in"))
            ]
            flag_headings = [heading for heading in questions if flagged_split(heading)]
        flags = find_flags(parquet.read(flag_headings).to_pydict(), name) if flag_headings else {}
        needed = sorted({*heading_of.values(), *flags.values()})
        table = parquet.read(needed, use_threads=False).flatten()

    columns = {role: pa.nulls(count, pa.large_string()) for role in COLUMNS}
    for role, heading in heading_of.items():
        if heading in table.column_names:
            columns[role] = _as_names(table[heading], role, _feature_names(schema, heading), file)
    if flags:
        rows = zip(*(table[heading].to_pylist() for heading in flags.values()), strict=True)
        columns["split"] = texts(split_of_flags(dict(zip(flags, row, strict=True))) for row in rows)
    if columns["path"].null_count:
        numbered = texts(f"{name}#{row}" for row in range(count))
        columns["path"] = pc.coalesce(columns["path"], numbered)
    return pa.table(columns), _feature_names(schema, heading_of.get("label"))


def _as_names(column: pa.ChunkedArray, role: str, names: list[str] | None, file: Path) -> pa.Array:
    if pa.types.is_nested(column.type):
        raise InputError(f"the {role} column of {file} holds {column.type}, not one name a row")
    if role == "path":
        return column.cast(pa.large_string()).combine_chunks()
    if role == "group" or role.startswith(IDENTIFIER):
        return _as_identifiers(column.combine_chunks())
    encoded = pc.dictionary_encode(column.combine_chunks())
    distinct = [as_name(value, file, names) for value in encoded.dictionary.to_pylist()]
    if role == "split":
        distinct = [as_split(value, file) for value in distinct]
    return texts(distinct).take(encoded.indices)


def _as_identifiers(column: pa.Array) -> pa.Array:
    """Any plain value, such as a date, can name a group. An empty one names none."""
    encoded = pc.dictionary_encode(column)
    names = map(as_text, encoded.dictionary.to_pylist())
    return texts(names).take(encoded.indices)


def _feature_names(schema: pa.Schema, column: str | None) -> list[str] | None:
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        names = [str(name) for name in feature["names"]]
    except (KeyError, TypeError, ValueError):
        return None
    return distinct_names(names)


def _image_batches(file: Path) -> Iterator[pa.RecordBatch]:
    with _opened(file) as parquet:
        column = _image_column(parquet.schema_arrow)
        has_images = not parquet.metadata.num_rows
        for batch in parquet.iter_batches(256, columns=[column], use_threads=False):
            images = batch[0].flatten()[0] if pa.types.is_struct(batch[0].type) else batch[0]
            has_images |= images.null_count < len(images)
            yield pa.record_batch([images.cast(pa.large_binary())], _IMAGES)
    if not has_images:
        raise InputError(f"{file} names its images but does not hold them; list them in a CSV file")


def _reader(files: Sequence[Path]) -> SourceReader:
    """Hold a small set in memory. Parquet cannot be read a row at a time, so pack a large one."""
    shards = {file: derived_path("parquet", file) for file in files}
    missing = [file for file, shard in shards.items() if not shard.exists()]
    size = sum(map(_unpacked_bytes, missing))
    if len(missing) == len(files) and size <= IN_MEMORY_BYTES:
        in_memory = _load_into_memory(files)
        if in_memory:
            return in_memory

    if missing:
        folder = make_folder(shards[missing[0]].parent)
        cost = f"about {decimal(size)}"
        free = shutil.disk_usage(folder).free
        if size > free:
            raise TrunkhubError(
                f"packing this Parquet data needs {cost}, but {folder} has {decimal(free)} "
                "free; set TRUNKHUB_CACHE to a larger disk"
            )
        log.warning("packing Parquet data once, for random access: %s in %s", cost, folder)
        with progress("Packing", len(missing)) as advance:
            for file in missing:
                write = partial(write_shard, schema=_IMAGES, batches=_image_batches(file))
                derive(shards[file], write)
                advance()
    return SpanReader.over([(shard, read_shard(shard)[1]) for shard in shards.values()])


def _load_into_memory(files: Sequence[Path]) -> ColumnReader | None:
    """Load the images, unless they are larger than the metadata says, as repeated images can be."""
    chunks = []
    size = 0
    for file in files:
        for batch in _image_batches(file):
            chunks.append(batch[0])
            size += batch.nbytes
            if size > IN_MEMORY_BYTES:
                return None
    return ColumnReader(pa.chunked_array(chunks, pa.large_binary()))


def _unpacked_bytes(file: Path) -> int:
    with _opened(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        return sum(group.total_byte_size for group in groups)
