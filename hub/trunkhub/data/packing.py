"""Writing any source as Arrow shards, from which any row is read by its offset."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import pyarrow as pa
from PIL import Image

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.core.files import PathLike, atomic_write
from trunkhub.core.keywords import with_defaults
from trunkhub.data.dataset import Dataset, ImageSet, map_images
from trunkhub.data.images import UnreadableImageError, as_shown, decoding, open_image
from trunkhub.data.listing import COLUMNS
from trunkhub.data.options import PackOptions
from trunkhub.data.resolver import open_data
from trunkhub.data.sources.packed import SCHEMA, PackIndex
from trunkhub.data.sources.shards import write_shard
from trunkhub.data.sources.tree import INDEX_FILE

SHARD_BYTES = 1 << 30
_ROWS_AT_ONCE = 64
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF")


def pack_data(data: PathLike | Dataset, out: PathLike, **options: Unpack[PackOptions]) -> Path:
    """Write a data set, with its splits, as Arrow shards that allow fast random access.

    Every image is decoded once to check it. Images that are not resized keep their bytes.

    Args:
        data: The data set: anything that `open_data` accepts.
        out: The folder to write, which must be new or empty.
        **options: Any of `PackOptions`.

    Returns:
        The folder, which `open_data` and every command accept as DATA.
    """
    options = with_defaults(PackOptions, options)
    size = options["size"]
    quality = options["quality"]

    if size is not None and size < 1:
        raise InputError(f"size must be at least 1 pixel, not {size}")
    if not 1 <= quality <= 100:
        raise InputError(f"quality must lie between 1 and 100, not {quality}")
    target = Path(out).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{out} exists already; name a new folder, or remove it")

    dataset = open_data(data)
    with atomic_write(target) as tmp:
        tmp.mkdir()
        shards = _write_shards(tmp, _batches(dataset, size, quality, options["skip_unreadable"]))
        if not shards:
            raise InputError(f"no image of {dataset.name} can be read; run trunkhub data check")

        notes = list(dataset.notes)
        if size is not None:
            notes.append(f"Images are shrunk to a shorter side of at most {size} pixels.")
        skipped = len(dataset.images) - sum(shards.values())
        if skipped:
            notes.append(f"{skipped} unreadable images were left out in packing.")
        index = PackIndex(
            name=dataset.name,
            classes=dataset.classes,
            class_sets=dict(dataset.class_sets),
            notes=tuple(notes),
            shards=shards,
            # Shrunk images have 8 bits, so the range could not be worked out from them again.
            pixel_range=dataset.images.range_for() if size else dataset.images.pixel_range,
        )
        (tmp / INDEX_FILE).write_text(
            index.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8"
        )
    return target


def _write_shards(folder: Path, batches: Iterator[pa.RecordBatch]) -> dict[str, int]:
    """Write shards of about SHARD_BYTES, and return the number of rows in each file."""
    shards: dict[str, int] = {}

    def fill(name: str, first: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        size = 0
        shards[name] = 0
        for batch in itertools.chain([first], batches):
            shards[name] += len(batch)
            yield batch
            size += batch.nbytes
            if size >= SHARD_BYTES:
                return

    # `fill` reads on from the same iterator, so this loop sees only each shard's first batch.
    for first in batches:
        name = f"data-{len(shards):05d}.arrow"
        write_shard(folder / name, SCHEMA, fill(name, first))
    return shards


def _batches(
    dataset: Dataset, size: int | None, quality: int, skip_unreadable: bool
) -> Iterator[pa.RecordBatch]:
    images = dataset.images
    splits = dataset.split_names()
    rows = []
    encoded = map_images(
        images, lambda position: _encode_image(images, position, size, quality), "Packing"
    )
    for index, contents in encoded:
        if isinstance(contents, UnreadableImageError):
            if not skip_unreadable:
                raise UnreadableImageError(
                    f"{contents}; fix it, or pass {as_option('skip_unreadable', True)}"
                )
            log.warning("%s; left out", contents)
            continue

        group = None if images.groups[index] < 0 else str(images.groups[index])
        label = _name_at(images.classes, images.labels[index])
        domain = _name_at(images.domains, images.domain_labels[index])
        names = images.path(index), label, splits[index], domain, group
        rows.append({**dict(zip(COLUMNS, names, strict=True)), "image": contents})
        if len(rows) == _ROWS_AT_ONCE:
            yield pa.RecordBatch.from_pylist(rows, SCHEMA)
            rows = []
    if rows:
        yield pa.RecordBatch.from_pylist(rows, SCHEMA)


def _name_at(names: tuple[str, ...], index: int) -> str | None:
    return names[index] if index >= 0 else None


def _encode_image(images: ImageSet, index: int, size: int | None, quality: int) -> bytes:
    """Return an image's bytes for the shard: the original file, or a shrunk copy."""
    contents = images.read(index)
    with decoding(images.path(index)):
        opened = open_image(contents)
        image = as_shown(opened, images.range_for())
    if size is None or min(image.size) <= size:
        return contents

    width, height = (round(side * size / min(image.size)) for side in image.size)
    image = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)
    image.info = {}
    stream = io.BytesIO()
    image.save(stream, "JPEG" if opened.format in _LOSSY else "PNG", quality=quality)
    return stream.getvalue()
