"""Building a gallery, and adding and removing images. Each change is one transaction."""

import hashlib
import os
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import trunkhub_export
from trunkhub.console import log, logs_shown, muted
from trunkhub.data.dataset import Dataset, ImageSet, map_images
from trunkhub.data.listing import tidy_name
from trunkhub.data.resolver import open_images
from trunkhub.data.spec import Spec
from trunkhub.data.thumbnails import thumbnail
from trunkhub.errors import InputError, suggest
from trunkhub.files import PathLike, atomic_write
from trunkhub.hardware import Device
from trunkhub.models.resolver import resolve_model
from trunkhub.text import printable
from trunkhub_export.arrays import Ints, l2_normalize
from trunkhub_export.extractors.acceleration import accelerate, check_path
from trunkhub_export.extractors.base import Extractor
from trunkhub_export.extractors.cache import extract
from trunkhub_export.extractors.onnx_runtime import OnnxExtractor
from trunkhub_export.options import Precision
from trunkhub_serve.gallery.classes import refresh_classes
from trunkhub_serve.gallery.reading import identity_of, open_model
from trunkhub_serve.gallery.store import (
    MODEL,
    Store,
    create,
    is_gallery,
    read_facts,
    to_blob,
    write_facts,
)


@dataclass(frozen=True)
class GalleryChange:
    """What a command did to a gallery. Printing gives a summary."""

    images: int
    """The images that the gallery holds now."""
    classes: int
    """Its classes now."""
    added: int = 0
    """The images that are new."""
    removed: int = 0
    """The images that were taken out."""
    duplicates: int = 0
    """The images that it held already."""
    missing: tuple[str, ...] = ()
    """In a rebuild, the original files that are gone or have changed."""

    def __str__(self) -> str:
        done = f"Removed {self.removed:,}" if self.removed else f"Added {self.added:,}"
        done += f" ({self.duplicates:,} were there already)" * bool(self.duplicates)
        lines = [f"{done}; the gallery holds {self.images:,} images in {self.classes:,} classes"]
        return "\n".join(lines + [printable(f"Gone or changed: {path}") for path in self.missing])


class _Photos(NamedTuple):
    source: str
    images: ImageSet
    hashes: Sequence[bytes]
    labels: Sequence[str | None]


@logs_shown()
def build_gallery(
    model: PathLike,
    data: PathLike | Dataset,
    out: PathLike,
    *,
    split: str | None = None,
    skip_unreadable: bool = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> GalleryChange:
    """Make a gallery: one folder with the model as ONNX, and the images' vectors and thumbnails.

    Args:
        model: Any MODEL, with or without a head. Of exported files, only ONNX.
        data: Any DATA, labelled or not, or an earlier gallery to rebuild from its original files.
        out: A new or empty folder.
        split: `train`, `val` or `test`; by default every image.
        skip_unreadable: Leave out, with a warning, images that cannot be decoded.
        device: Where to compute; `auto` prefers a GPU.
        precision: `auto` takes `bf16` if that is faster and keeps a cosine of 0.999 on these
            images, and `fp32` never does. The gallery keeps to the choice.

    Returns:
        The counts, and the files that a rebuild did not find.
    """
    check_path(precision, None)
    folder = Path(out).expanduser()
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} exists; choose a new folder, or use 'trunkhub gallery add'")
    missing: list[str] = []
    if isinstance(data, Dataset) or not is_gallery(data):
        photos = [_read(data, split, None)]
    elif split is not None:
        raise InputError("a gallery has no splits; drop --split")
    elif not (photos := list(_originals(Store(data), missing))):
        raise InputError(f"none of the original files of {data} is where it was added from")
    with atomic_write(folder.resolve()) as tmp:
        tmp.mkdir()
        extractor = _write_model(model, tmp / MODEL, device)
        images = [each.images for each in photos]
        extractor = accelerate(extractor, precision=precision, images=images)
        head = extractor.head
        create(
            tmp,
            name=extractor.name,
            model=identity_of(extractor),
            bf16=extractor.bf16,
            variants=[extractor.variant],
            dimensions=extractor.num_features,
            model_threshold=head and head.threshold,
        )
        store = Store(tmp)
        try:
            change = _add(store, extractor, photos, skip_unreadable)
        finally:
            store.close()
    if missing:
        log.warning(
            "%d original files are gone or have changed, such as %s", len(missing), missing[0]
        )
    return replace(change, missing=tuple(missing))


@logs_shown()
def add_to_gallery(
    gallery: PathLike,
    data: PathLike | Dataset,
    *,
    label: str | None = None,
    split: str | None = None,
    skip_unreadable: bool = False,
    device: Device = "auto",
) -> GalleryChange:
    """Add images, of known classes or of new ones. One that is there already can only gain a label.

    Args:
        gallery: Its folder.
        data: One image, or any DATA.
        label: The class of all these images; by default each one's own, if it has one.
        split: `train`, `val` or `test`; by default every image.
        skip_unreadable: Leave out, with a warning, images that cannot be decoded.
        device: Where to compute; `auto` prefers a GPU.

    Returns:
        The counts.
    """
    if label is not None and not (label := tidy_name(label)):
        raise InputError("--label is empty; name the class, or leave the option out")
    if label and label.encode(errors="replace").decode() != label:
        raise InputError("--label is not valid Unicode; check the terminal's encoding")
    store = Store(gallery)
    photos = _read(data, split, label)
    if None in photos.labels:
        log.warning("Images without a label can be searched, but are no class; --label gives one")
    return _add(store, open_model(store, device), [photos], skip_unreadable)


def remove_from_gallery(
    gallery: PathLike, *, label: str | None = None, path: PathLike | None = None
) -> GalleryChange:
    """Remove a class or one image.

    Args:
        gallery: Its folder.
        label: The class to remove, with all its images.
        path: The image to remove: its path as `search` prints it, or its original file.

    Returns:
        The counts.
    """
    if (label is None) == (path is None):
        raise InputError("name what to remove: either --label NAME or --path PATH")
    with Store(gallery).transaction(write=True) as db:
        if label is not None:
            rows = db.execute(
                "SELECT id, label FROM images WHERE label = ?", [tidy_name(label)]
            ).fetchall()
            if not rows:
                labels = [name for (name,) in db.execute("SELECT label FROM classes")]
                remedy = suggest(label, labels, "'trunkhub gallery info' lists the classes")
                raise InputError(f"the gallery has no class {label!r}; {remedy}")
        else:
            rows = [_find(db, os.fspath(path or ""))]
        db.executemany("DELETE FROM images WHERE id = ?", [row[:1] for row in rows])
        refresh_classes(db, (row[1] for row in rows))
        return GalleryChange(*_counts(db), removed=len(rows))


def _find(db: sqlite3.Connection, path: str) -> tuple[int, str | None]:
    """Find the image that has this file's contents, or else this path."""
    if (file := Path(path).expanduser()).is_file():
        with file.open("rb") as stream:
            wanted = hashlib.file_digest(stream, "sha256").digest()[:16]
        if row := db.execute("SELECT id, label FROM images WHERE hash = ?", [wanted]).fetchone():
            return row
    rows = db.execute("SELECT id, label, source, path FROM images").fetchall()
    found = [row for row in rows if row[3] == path]
    found = found or [
        r for r in rows if r[3].endswith(file.name) and _file(*r[2:]) == str(file.absolute())
    ]
    if len(found) > 1:
        raise InputError(
            f"{len(found)} images have the path {path}; name one, as in {_file(*found[0][2:])}"
        )
    if not found:
        raise InputError(f"the gallery has no image {path}; give its path as 'search' prints it")
    return found[0][:2]


def _file(source: str, path: str) -> str:
    """Say where an image was when it was added."""
    root = Path(Spec.parse(source).source)
    return str(root if root.name == path else root / path)


def _read(data: PathLike | Dataset, split: str | None, label: str | None) -> _Photos:
    dataset, images = open_images(data, split)
    names = (*images.classes, None)  # -1 is no label
    labels = [label or names[index] for index in images.labels.tolist()]
    hashes = [digest.ljust(16, b"\0") for digest in images.digests().tolist()]
    return _Photos(dataset.spec, images, hashes, labels)


def _originals(old: Store, missing: list[str]) -> Iterator[_Photos]:
    """Find the old gallery's images by their contents, and keep its labels."""
    sources: dict[str, dict[bytes, tuple[str, str | None]]] = defaultdict(dict)
    with old.transaction() as db:
        for source, key, *row in db.execute("SELECT source, hash, path, label FROM images"):
            sources[source][key] = tuple(row)
    for source, wanted in sources.items():
        try:
            with muted():
                now = _read(source, None, None)
        except InputError as error:
            log.warning("Cannot read %s: %s", source, error)
        else:
            if rows := [row for row, key in enumerate(now.hashes) if key in wanted]:
                hashes = [now.hashes[row] for row in rows]
                labels = [wanted[key][1] for key in hashes]
                for key in hashes:
                    wanted.pop(key, None)
                yield _Photos(source, now.images.subset(np.array(rows)), hashes, labels)
        missing += [_file(source, path) for path, _ in wanted.values()]


def _write_model(model: PathLike, path: Path, device: Device) -> Extractor:
    ref = resolve_model(model)
    if ref.kind != "export":
        log.info("Exporting %s to ONNX", ref.name)
        with muted():  # its log would name the temporary folder
            trunkhub_export.export(model, path, device=device)
    elif ref.location.lower().endswith(".onnx"):
        shutil.copyfile(ref.location, path)
    else:
        raise InputError(
            f"a gallery runs on ONNX, not {ref.name}; name the model that it came from"
        )
    return OnnxExtractor(path, None, device)


def _add(
    store: Store, extractor: Extractor, batches: Sequence[_Photos], skip_unreadable: bool
) -> GalleryChange:
    """Stage the new rows in a temporary table, so that writers and readers wait only for a copy."""
    with store.transaction() as db:
        held = dict(db.execute("SELECT hash, label FROM images"))
        db.execute("CREATE TEMP TABLE staged (hash, source, path, label, vector, jpeg)")
    duplicates, named = 0, []
    for photos in batches:
        fresh = []
        for row, (key, label) in enumerate(zip(photos.hashes, photos.labels, strict=True)):
            if key not in held or not any(key):  # a file that cannot be opened has no hash
                held[key] = label
                fresh.append(row)
                continue
            duplicates += 1
            if label is not None and held[key] is None:
                held[key] = label
                named.append((label, key))
            elif label not in (None, held[key]):
                path = photos.images.path(row)
                log.warning("%s stays in the class %r; remove it to relabel it", path, held[key])
        if fresh:
            rows = _rows(extractor, photos, np.array(fresh), skip_unreadable)
            with store.transaction() as db:
                db.executemany("INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?)", rows)
    with store.transaction(write=True) as db:
        raced = db.execute("DELETE FROM staged WHERE hash IN (SELECT hash FROM images)").rowcount
        columns = "hash, source, path, label, vector"
        added = db.execute(f"INSERT INTO images ({columns}) SELECT {columns} FROM staged").rowcount
        db.execute("INSERT INTO thumbnails SELECT hash, jpeg FROM staged")
        db.executemany("UPDATE images SET label = ? WHERE hash = ? AND label IS NULL", named)
        if added and (variants := read_facts(db).get("variants")):
            write_facts(db, variants=list(dict.fromkeys([*variants, extractor.variant])))
        if added or named:
            staged = db.execute("SELECT DISTINCT label FROM staged").fetchall()
            refresh_classes(db, {row[0] for row in staged + named})
        return GalleryChange(*_counts(db), added=added, duplicates=duplicates + raced)


def _rows(
    extractor: Extractor, photos: _Photos, fresh: Ints, skip_unreadable: bool
) -> Iterator[tuple[object, ...]]:
    features = extract(extractor, photos.images.subset(fresh), skip_unreadable=skip_unreadable)
    images = features.images
    places = fresh[np.isin(photos.images.rows[fresh], images.rows)].tolist()
    for row, jpeg in map_images(images, lambda row: thumbnail(images.image(row)), "Thumbnails"):
        if isinstance(jpeg, Exception):
            raise jpeg
        vector, place = to_blob(l2_normalize(features.values[row])), places[row]
        yield (
            photos.hashes[place],
            photos.source,
            images.path(row),
            photos.labels[place],
            vector,
            jpeg,
        )


def _counts(db: sqlite3.Connection) -> tuple[int, int]:
    return db.execute("SELECT (SELECT count(*) FROM images), count(*) FROM classes").fetchone()
