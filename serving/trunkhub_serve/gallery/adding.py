"""Bringing a gallery up to date with some photos, in one transaction.

New images are decoded and embedded into a temporary database first. So other readers and writers
wait only while the finished rows are copied.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, as_option
from trunkhub.data.dataset import map_images
from trunkhub.data.depth import USUAL_RANGES
from trunkhub.data.images import UnreadableImageError
from trunkhub.data.thumbnails import thumbnail
from trunkhub_export.arrays import l2_normalize
from trunkhub_export.running.cache import extract
from trunkhub_export.running.extractor import Extractor
from trunkhub_serve.gallery.classes import refresh_classes
from trunkhub_serve.gallery.info import GalleryChange, count_images_and_classes
from trunkhub_serve.gallery.model import made_vectors
from trunkhub_serve.gallery.paths import OriginalFiles
from trunkhub_serve.gallery.photos import Photos
from trunkhub_serve.gallery.store import Snapshot, Store, UnusableGalleryError
from trunkhub_serve.gallery.tables import read_facts, to_blob, write_facts, write_thumbnail


class _Image(NamedTuple):
    """A row of the table of images, without its vector."""

    hash: bytes
    source: str
    path: str
    label: str | None
    group_key: bytes | None


def add_photos(
    store: Store, extractor: Extractor, batches: Sequence[Photos], skip_unreadable: bool
) -> GalleryChange:
    for photos in batches:
        _check_range(photos, extractor)
    with closing(sqlite3.connect("")) as staging:  # a private file, which is deleted on closing
        try:
            held_hashes = store.read(_read_hashes)
            _stage(staging, extractor, batches, held_hashes, skip_unreadable)
        except sqlite3.OperationalError as error:  # such as a full disk
            message = f"the gallery {store.folder} is unchanged, because: {error}"
            raise TrunkhubError(message) from error
        with store.write() as db:
            facts = read_facts(db)
            if not made_vectors(extractor, facts):
                raise UnusableGalleryError(
                    f"the gallery {store.folder} was replaced meanwhile by one of another model; "
                    "repeat the command"
                )
            change = _Update(db, staging).apply(_listed(batches))
            if change.added:
                variants = dict.fromkeys([*facts["variants"], extractor.variant])
                write_facts(db, variants=list(variants))
    return change


def _check_range(photos: Photos, extractor: Extractor) -> None:
    """Refuse deep images that would be scaled otherwise than the gallery's queries are."""
    gallery_range = extractor.preprocessing.pixel_range
    wanted = photos.images.range_for(extractor.preprocessing)
    if wanted in (None, gallery_range) or (gallery_range is None and wanted in USUAL_RANGES):
        return
    raise InputError(
        f"{photos.source} has the pixel range {_range_in_words(wanted)}, but the gallery has "
        f"{_range_in_words(gallery_range)}; build a new gallery with one ::pixel_range for all "
        "its images"
    )


def _range_in_words(pixel_range: tuple[float, float] | None) -> str:
    return "{:g}:{:g}".format(*pixel_range) if pixel_range else "none"


def _read_hashes(snapshot: Snapshot) -> set[bytes]:
    return {digest for (digest,) in snapshot.db.execute("SELECT hash FROM images")}


def _listed(batches: Sequence[Photos]) -> list[_Image]:
    listed = []
    for photos in batches:
        columns = (photos.hashes, photos.images.paths(), photos.labels, photos.group_keys)
        for digest, path, label, group_key in zip(*columns, strict=True):
            listed.append(_Image(digest, photos.source, path, label, group_key))
    return listed


def _stage(
    staging: sqlite3.Connection,
    extractor: Extractor,
    batches: Sequence[Photos],
    seen: set[bytes],
    skip_unreadable: bool,
) -> None:
    """Store the thumbnail and the vector of each readable image whose hash is not in `seen`."""
    staging.execute("CREATE TABLE staged (hash BLOB PRIMARY KEY, jpeg BLOB, vector BLOB)")
    for photos in batches:
        fresh = []
        for row, digest in enumerate(photos.hashes):
            if digest not in seen or not any(digest):  # decoding will name a file without a hash
                seen.add(digest)
                fresh.append(row)
        readable = _stage_thumbnails(staging, photos, fresh, skip_unreadable)
        if not readable:
            continue
        features = extract(extractor, photos.images.subset(np.array(readable)))
        for row, embedding in zip(readable, features.values, strict=True):
            values = [to_blob(l2_normalize(embedding)), photos.hashes[row]]
            staging.execute("UPDATE staged SET vector = ? WHERE hash = ?", values)


def _stage_thumbnails(
    staging: sqlite3.Connection, photos: Photos, rows: list[int], skip_unreadable: bool
) -> list[int]:
    """Return those of the rows that can be decoded."""
    images = photos.images.subset(np.array(rows, np.int64))
    readable = []
    for index, jpeg in map_images(images, lambda i: thumbnail(images.image(i)), "Thumbnails"):
        if not isinstance(jpeg, UnreadableImageError):
            digest = photos.hashes[rows[index]]
            staging.execute("INSERT OR IGNORE INTO staged VALUES (?, ?, NULL)", [digest, jpeg])
            readable.append(rows[index])
        elif skip_unreadable:
            log.warning("%s; skipped", jpeg)
        else:
            remedy = f"fix it, or add {as_option('skip_unreadable', True)}"
            raise UnreadableImageError(f"{jpeg}; {remedy}")
    return readable


class _Update:
    """Applies a listing of images to the gallery, as it is once this writer has it alone."""

    def __init__(self, db: sqlite3.Connection, staging: sqlite3.Connection) -> None:
        self._db = db
        self._staging = staging
        self._file_of = OriginalFiles()
        rows = db.execute("SELECT hash, source, path, label, group_key FROM images")
        self._held = {row[0]: _Image(*row) for row in rows}
        self._changed_labels: set[str | None] = set()

    def apply(self, listed: list[_Image]) -> GalleryChange:
        staged = {digest for (digest,) in self._staging.execute("SELECT hash FROM staged")}
        # A file that cannot be read any more leaves its old row in place.
        listed = [image for image in listed if image.hash in staged or image.hash in self._held]
        before = len(self._held)
        old_labels = self._drop_outdated(listed)
        replaced = before - len(self._held)

        added = 0
        conflicts = []
        for image in listed:
            held = self._held.get(image.hash)
            if held is None:
                self._insert(image._replace(label=image.label or old_labels.get(image.hash)))
                added += 1
                continue
            label = held.label or image.label
            self._rewrite(held._replace(label=label, group_key=image.group_key or held.group_key))
            if image.label not in (None, label):
                conflicts.append((image.path, label))
        if conflicts:
            message = "%s stays in the class %r (%d such images); remove it to relabel it"
            log.warning(message, *conflicts[0], len(conflicts))

        if self._changed_labels:
            refresh_classes(self._db, self._changed_labels)
        change = GalleryChange(*count_images_and_classes(self._db))
        return replace(change, added=added, duplicates=len(listed) - added, replaced=replaced)

    def _drop_outdated(self, listed: list[_Image]) -> dict[bytes, str | None]:
        """Delete the rows whose files have other contents now. Return their labels by new hash."""
        by_hash = {image.hash: image for image in listed}
        by_file = {self._file_of(image.source, image.path): image for image in listed}
        old_labels = {}
        for old in list(self._held.values()):
            file = self._file_of(old.source, old.path)
            new = by_file.get(file)
            # Names within Parquet and tar files may repeat, so only real files count.
            if new is None or new.hash == old.hash or not Path(file).is_file():
                continue
            old_labels[new.hash] = old.label
            moved = by_hash.get(old.hash)  # the old contents may lie under another name now
            if moved:
                self._rewrite(old._replace(source=moved.source, path=moved.path))
            else:
                self._db.execute("DELETE FROM images WHERE hash = ?", [old.hash])
                del self._held[old.hash]
                self._changed_labels.add(old.label)
        return old_labels

    def _insert(self, image: _Image) -> None:
        query = "SELECT jpeg, vector FROM staged WHERE hash = ?"
        jpeg, vector = self._staging.execute(query, [image.hash]).fetchone()
        self._db.execute(
            "INSERT INTO images (hash, source, path, label, group_key, vector) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            [*image, vector],
        )
        write_thumbnail(self._db, image.hash, jpeg)
        self._held[image.hash] = image
        self._changed_labels.add(image.label)

    def _rewrite(self, image: _Image) -> None:
        if image == self._held[image.hash]:
            return
        self._db.execute(
            "UPDATE images SET source = :source, path = :path, label = :label, "
            "group_key = :group_key WHERE hash = :hash",
            image._asdict(),
        )
        self._held[image.hash] = image
        self._changed_labels.add(image.label)
