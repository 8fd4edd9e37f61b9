"""The gallery's SQLite file. Its rollback journal keeps it whole, and one file at rest."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub.errors import InputError, TrunkhubError
from trunkhub.files import PathLike
from trunkhub.formats.versions import check_format
from trunkhub_export.arrays import Floats

FORMAT = 1
DATABASE = "gallery.sqlite"
MODEL = "model.onnx"

_PATIENCE = 120  # seconds to wait for another writer
_SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);  -- values are JSON
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    hash BLOB NOT NULL UNIQUE,  -- the first 16 bytes of the file's SHA-256
    source TEXT NOT NULL,       -- the DATA that it was added from
    path TEXT NOT NULL,         -- within that source
    label TEXT,
    vector BLOB NOT NULL        -- little-endian float32, of unit length
);
CREATE INDEX by_label ON images (label, hash);
CREATE TABLE thumbnails (hash BLOB PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TRIGGER tidy AFTER DELETE ON images BEGIN DELETE FROM thumbnails WHERE hash = old.hash; END;
CREATE TABLE classes (label TEXT PRIMARY KEY, count INTEGER NOT NULL, mean BLOB NOT NULL);
"""


def is_gallery(path: object) -> bool:
    return isinstance(path, str | Path) and (Path(path).expanduser() / DATABASE).is_file()


def create(folder: Path, **facts: Any) -> None:
    with _explained(folder), closing(sqlite3.connect(folder / DATABASE)) as db:
        db.executescript(_SCHEMA)
        with db:
            write_facts(db, revision=0, threshold=None, **facts)


class Store:
    """One connection, which threads take turns on."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser()
        if not is_gallery(self.folder):
            raise InputError(
                f"{self.folder} is not a gallery, as it holds no {DATABASE}; "
                "make one with 'trunkhub gallery build'"
            )
        self._lock = threading.Lock()
        with _explained(self.folder):
            self._db = sqlite3.connect(
                self.folder / DATABASE, _PATIENCE, isolation_level=None, check_same_thread=False
            )
        self.close = weakref.finalize(self, self._db.close)
        with self.transaction() as db:
            (found,) = db.execute("PRAGMA user_version").fetchone()
        check_format(found, FORMAT, f"the gallery {self.folder}")

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """See one state of the gallery or, with `write`, change it wholly or not at all."""
        with self._lock, _explained(self.folder), self._db as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db


def read_facts(db: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in db.execute("SELECT key, value FROM facts")}


def write_facts(db: sqlite3.Connection, **facts: Any) -> None:
    rows = [(key, json.dumps(value)) for key, value in facts.items()]
    db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)


def to_blob(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


def from_blobs(blobs: Iterable[bytes], width: int) -> Floats:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(-1, width)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:  # such as a full disk, or a writer that never ends
        raise TrunkhubError(f"the gallery {folder} is unchanged, because: {error}") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"the gallery {folder} is damaged: {error}; restore it") from error
