"""Parquet files in the Hugging Face convention: an image column and a label column."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trunkhub.data.listing import Listing, split_name
from trunkhub.errors import InputError, first_line

_LABEL_COLUMNS = ("label", "fine_label", "labels", "class")


@dataclass(frozen=True)
class ColumnReader:
    contents: pa.ChunkedArray

    def read(self, row: int) -> bytes:
        return self.contents[row].as_py() or b""


def find_parquet_files(path: Path) -> list[Path]:
    """Return the Parquet files of images that `path` is or holds, at the depths the Hub uses."""
    if path.is_file():
        return [path] if path.suffix.lower() == ".parquet" else []
    folders = [path, path / "data"]
    folders += [child for parent in folders for child in parent.glob("*") if split_name(child.name)]
    files = sorted(file for folder in folders for file in folder.glob("[!.]*.parquet"))
    # A table without images, such as embeddings saved beside the photos, is not the data set.
    return [file for file in files if _image_column(_schema(file))]


def list_parquet(root: Path, files: list[Path]) -> Listing:
    """Read the files' encoded images into memory. A file's name or folder gives its split."""
    contents, paths, labels, splits = [], [], [], []
    domains = []
    class_order: dict[str, None] = {}
    for file in files:
        name = file.name if file == root else file.relative_to(root).as_posix()
        schema = _schema(file)
        if (image := _image_column(schema)) is None:
            raise InputError(f"{file} has no column of images, only: {', '.join(schema.names)}")
        label = next((column for column in _LABEL_COLUMNS if column in schema.names), None)
        try:
            table = pq.read_table(file, columns=[image, label] if label else [image])
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot read {file}: {first_line(error)}") from error
        encoded, given = _unpack(table[image], file)
        contents += encoded.chunks
        paths += [path or f"{name}#{row}" for row, path in enumerate(given)]
        names = _class_names(schema, label)
        class_order.update(dict.fromkeys(names or ()))
        labels += _labels(table[label], names, file) if label else [None] * len(table)
        split = next(filter(None, map(split_name, reversed(re.split(r"[\W_]", name)))), None)
        splits += [split] * len(table)
        domains += (
            pq.read_table(file, columns=["domain"])["domain"].to_pylist()
            if "domain" in schema.names
            else [None] * len(table)
        )
    if not paths:
        raise InputError(f"the Parquet data in {root} has no rows")
    ordered = set(labels) <= {*class_order, None}
    return Listing(
        ColumnReader(pa.chunked_array(contents)),
        pa.array(paths, pa.large_string()),
        pa.array(labels, pa.string()),
        pa.array(splits, pa.string()),
        pa.array(domains, pa.string()),
        class_order=tuple(class_order) if ordered else None,
    )


def _schema(file: Path) -> pa.Schema:
    try:
        return pq.read_schema(file)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {file} as Parquet: {first_line(error)}") from error


def _image_column(schema: pa.Schema) -> str | None:
    def holds_files(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    columns = [field.name for field in schema if holds_files(field.type)]
    return next((name for name in columns if name in ("image", "img")), next(iter(columns), None))


def _unpack(column: pa.ChunkedArray, file: Path) -> tuple[pa.ChunkedArray, list[str | None]]:
    """Split an image column into file contents and names."""
    paths: list[str | None] = [None] * len(column)
    if pa.types.is_struct(column.type):
        fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        column = fields["bytes"]
        if "path" in fields:
            paths = fields["path"].to_pylist()
    if len(column) and column.null_count == len(column):
        raise InputError(f"{file} names its images but does not hold their bytes")
    return column.cast(pa.large_binary()), paths


def _class_names(schema: pa.Schema, label: str | None) -> list[str] | None:
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]
        return [str(name) for name in feature["names"]]
    except (KeyError, TypeError, ValueError):
        return None


def _labels(column: pa.ChunkedArray, names: list[str] | None, file: Path) -> list[str | None]:
    def name(value: object) -> str | None:
        if isinstance(value, float) and (value != value or value.is_integer()):
            value = int(value) if value == value else None  # pandas stores gaps among integers so
        if value is None or isinstance(value, str):
            return value
        if not isinstance(value, int):
            raise InputError(f"{file} has the label {value!r}; a label is one name or one integer")
        if value == -1:  # the Hub's mark for a hidden label
            return None
        if names is not None and not 0 <= value < len(names):
            raise InputError(f"{file} has the label {value} but names only {len(names)} classes")
        return names[value] if names is not None else str(value)

    return [name(value) for value in column.to_pylist()]
