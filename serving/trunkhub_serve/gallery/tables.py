"""The tables of a gallery's SQLite file, and the checksums that show a half-copied one.

All that tells format 1 from format 2 is in this file.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.head import COSINE_SCALE

FORMAT = 2
"""Format 1 has no groups and no checksums. Its first change makes it format 2."""

Facts = dict[str, Any]

SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);  -- values are JSON
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    hash BLOB NOT NULL UNIQUE,  -- the first 16 bytes of the file's SHA-256
    source TEXT NOT NULL,       -- the DATA that it was added from
    path TEXT NOT NULL,         -- as that source names it
    label TEXT,
    vector BLOB NOT NULL,       -- little-endian float32, of unit length
    group_key BLOB              -- shared by the images that the source puts in one group
);
CREATE INDEX by_label ON images (label, hash);
CREATE TABLE thumbnails (hash BLOB PRIMARY KEY, jpeg BLOB NOT NULL, checksum INTEGER);
CREATE TRIGGER tidy AFTER DELETE ON images BEGIN DELETE FROM thumbnails WHERE hash = old.hash; END;
CREATE TABLE classes (label TEXT PRIMARY KEY, count INTEGER NOT NULL, mean BLOB NOT NULL);
"""

_ROWS_IN_A_BLOCK = 4096


def read_format(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def migrate(db: sqlite3.Connection) -> None:
    if read_format(db) == 1:
        db.execute("ALTER TABLE images ADD COLUMN group_key BLOB")
        db.execute("ALTER TABLE thumbnails ADD COLUMN checksum INTEGER")
        db.execute(f"PRAGMA user_version = {FORMAT}")


def read_facts(db: sqlite3.Connection) -> Facts:
    """Read the facts, with defaults for those that an earlier release did not store."""
    facts = {key: json.loads(value) for key, value in db.execute("SELECT key, value FROM facts")}
    facts.setdefault("bf16", False)
    facts.setdefault("renamed", {})
    facts.setdefault("scale", COSINE_SCALE)
    facts.setdefault("threshold_basis", None)
    if "model" in facts:
        facts.setdefault("variants", [facts["model"]["variant"]])
        facts["model"].setdefault("config_hash", None)
    return facts


def write_facts(db: sqlite3.Connection, **facts: Any) -> None:
    rows = [(key, json.dumps(value)) for key, value in facts.items()]
    db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)


def to_blob(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


def from_blobs(blobs: Iterable[bytes], width: int) -> Floats:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(-1, width)


def row_blocks(cursor: sqlite3.Cursor) -> Iterator[list[Any]]:
    """Yield a query's rows some thousands at a time, so that memory stays constant."""
    while True:
        rows = cursor.fetchmany(_ROWS_IN_A_BLOCK)
        if not rows:
            return
        yield rows


def write_thumbnail(db: sqlite3.Connection, digest: bytes, jpeg: bytes) -> None:
    checksum = zlib.crc32(digest + jpeg)
    db.execute("INSERT INTO thumbnails VALUES (?, ?, ?)", [digest, jpeg, checksum])


def read_thumbnail(db: sqlite3.Connection, digest: bytes) -> bytes:
    """Thumbnails are most of the file, so each is checked only when it is read."""
    row = db.execute("SELECT * FROM thumbnails WHERE hash = ?", [digest]).fetchone()
    if row is None:
        raise sqlite3.DatabaseError("an image has no thumbnail")
    jpeg = row[1]
    checksum = row[2] if len(row) > 2 else None  # those from format 1 have none
    if checksum not in (None, zlib.crc32(digest + jpeg)):
        raise sqlite3.DatabaseError("a thumbnail does not match its checksum")
    return jpeg


def write_checksums(db: sqlite3.Connection) -> None:
    """End a change. The checksum of the classes covers the facts, and so the other checksum."""
    write_facts(db, images_checksum=_images_checksum(db))
    write_facts(db, classes_checksum=_classes_checksum(db))


def check_classes(db: sqlite3.Connection, facts: Facts) -> None:
    """Refuse facts and class means that were not written together."""
    _check_checksum(db, facts.get("classes_checksum"), _classes_checksum(db))


def check_images(db: sqlite3.Connection, facts: Facts) -> None:
    """Refuse images that were not written together with these facts."""
    _check_checksum(db, facts.get("images_checksum"), _images_checksum(db))


def read_vectors(db: sqlite3.Connection, facts: Facts) -> tuple[Ints, Floats]:
    """Return every image's id (N,) and vector (N, D), checked as by `check_images`."""
    (count,) = db.execute("SELECT count(*) FROM images").fetchone()
    ids = np.empty(count, np.int64)
    vectors = np.empty((count, facts["dimensions"]), np.float32)
    filled = 0
    checksum = 0
    for block_ids, names, blobs in _image_blocks(db):
        checksum = zlib.crc32(blobs, zlib.crc32(names, checksum))
        part = slice(filled, filled + len(block_ids))
        if part.stop > count or len(blobs) != vectors[part].nbytes:
            raise sqlite3.DatabaseError("its vectors do not fit its model")
        ids[part] = block_ids
        vectors[part] = from_blobs([blobs], facts["dimensions"])
        filled = part.stop
    _check_checksum(db, facts.get("images_checksum"), checksum)
    return ids[:filled], vectors[:filled]


def _image_blocks(db: sqlite3.Connection) -> Iterator[tuple[tuple[int, ...], bytes, bytes]]:
    """Yield some ids at a time, with the bytes that name those images and their vectors' bytes."""
    cursor = db.execute(
        "SELECT id, CAST(id || quote(hash) || quote(path) || quote(label) AS BLOB), "
        "CAST(vector AS BLOB) FROM images ORDER BY id"
    )
    for rows in row_blocks(cursor):
        ids, names, blobs = zip(*rows, strict=True)
        yield ids, b"".join(names), b"".join(blobs)


def _images_checksum(db: sqlite3.Connection) -> int:
    checksum = 0
    for _, names, blobs in _image_blocks(db):
        checksum = zlib.crc32(blobs, zlib.crc32(names, checksum))
    return checksum


def _classes_checksum(db: sqlite3.Connection) -> int:
    queries = (
        "SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM facts "
        "WHERE key != 'classes_checksum' ORDER BY key",
        "SELECT CAST(quote(label) || count AS BLOB), mean FROM classes ORDER BY label",
    )
    checksum = 0
    for query in queries:
        for name, value in db.execute(query):
            checksum = zlib.crc32(value, zlib.crc32(name, checksum))
    return checksum


def _check_checksum(db: sqlite3.Connection, stored: int | None, computed: int) -> None:
    if stored is None and read_format(db) == 1:
        return
    if stored != computed:
        raise sqlite3.DatabaseError("its contents do not match their checksum")
