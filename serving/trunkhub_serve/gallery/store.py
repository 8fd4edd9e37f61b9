"""Reading and changing a gallery's SQLite file, which others may replace at any moment.

SQLite's locks and rollback journal keep the file whole among SQLite's own writers. `cp`, `rsync`
and `mv` take no lock. So every transaction opens the file anew, and a reading counts only if the
file is the same before and after it.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trunkhub.core.errors import InputError, TrunkhubError
from trunkhub.core.files import PathLike
from trunkhub.formats.versions import check_format
from trunkhub_serve.gallery import tables

DATABASE = "gallery.sqlite"
MODEL = "model.onnx"

_PATIENCE = 120  # seconds to wait for another writer
_ATTEMPTS = 5

T = TypeVar("T")


class UnusableGalleryError(InputError):
    """A gallery that is missing, damaged, half copied, or holds the parts of two galleries."""


class FileStamp(NamedTuple):
    """Differs once a file has been written to, or another has taken its name."""

    inode: int
    size: int
    modified: int
    changed: int


@dataclass(frozen=True)
class Snapshot:
    """One state of a gallery, for the length of a `Store.read`."""

    db: sqlite3.Connection
    facts: tables.Facts
    version: object
    """Equal for two snapshots only if their contents are."""


def is_gallery(path: object) -> bool:
    return isinstance(path, str | Path) and (Path(path).expanduser() / DATABASE).is_file()


def stamp_of(file: Path) -> FileStamp | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return FileStamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def create(folder: Path, **facts: Any) -> None:
    with _explained(folder, write=True), closing(sqlite3.connect(folder / DATABASE)) as db:
        db.executescript(tables.SCHEMA)
        with db:
            tables.write_facts(db, revision=0, threshold=None, **facts)
            tables.write_checksums(db)


class Store:
    """The file that has the gallery's name at the time of each call. Threads may share it."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser()
        """As the user wrote it, for messages."""
        # Links stay unresolved, because pointing one elsewhere is a way to deploy.
        self.database = self.folder.absolute() / DATABASE
        self.model = self.folder.absolute() / MODEL
        self._checked_version: object = None
        if not is_gallery(self.folder):
            raise InputError(
                f"{self.folder} is not a gallery, as it holds no {DATABASE}; "
                "make one with 'trunkhub gallery build'"
            )
        self.facts()

    def facts(self) -> tables.Facts:
        return self.read(lambda snapshot: snapshot.facts)

    def read(self, action: Callable[[Snapshot], T]) -> T:
        """Return what `action` makes of one whole state. It is repeated if the file changes."""
        for _ in range(_ATTEMPTS):
            stamp = self._stamp()
            try:
                with _explained(self.folder, write=False), closing(self._connect()) as db:
                    db.execute("BEGIN")
                    result = action(self._snapshot(db, stamp))
                    if self._stamp() == stamp:
                        return result
            except Exception:  # a file that changes under a reader can fail it in any way
                if self._stamp() == stamp:
                    raise
        raise UnusableGalleryError(f"the gallery {self.folder} is being copied; try again")

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """Change the gallery wholly or not at all. If no row changes, the file is not touched."""
        with _explained(self.folder, write=True), closing(self._connect()) as db:
            db.execute("BEGIN IMMEDIATE")
            facts = self._snapshot(db, self._stamp()).facts
            tables.check_images(db, facts)  # or the new checksums would vouch for a damaged file
            tables.migrate(db)
            yield db
            if db.total_changes:
                tables.write_facts(db, revision=facts["revision"] + 1)
                tables.write_checksums(db)
                db.execute("COMMIT")

    def _connect(self) -> sqlite3.Connection:
        address = f"{self.database.as_uri()}?mode=rw"  # which never creates the file
        return sqlite3.connect(address, _PATIENCE, isolation_level=None, uri=True)

    def _stamp(self) -> FileStamp:
        stamp = stamp_of(self.database)
        if stamp is None:
            raise UnusableGalleryError(
                f"the gallery {self.folder} has lost its {DATABASE}; restore it"
            )
        return stamp

    def _snapshot(self, db: sqlite3.Connection, stamp: FileStamp) -> Snapshot:
        (pages,) = db.execute("PRAGMA page_count").fetchone()
        (page_size,) = db.execute("PRAGMA page_size").fetchone()
        if not 0 < pages * page_size <= stamp.size:
            raise sqlite3.DatabaseError("the file is cut short")
        try:
            check_format(tables.read_format(db), tables.FORMAT, f"the gallery {self.folder}")
        except InputError as error:
            raise UnusableGalleryError(str(error)) from None
        facts = tables.read_facts(db)
        # Two changes within one tick of the file system's clock share a stamp, but no checksum.
        version = (stamp, facts.get("revision"), facts.get("classes_checksum"))
        if version != self._checked_version:
            tables.check_classes(db, facts)
            self._checked_version = version
        return Snapshot(db, facts, version)


@contextmanager
def _explained(folder: Path, *, write: bool) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if write and isinstance(error, sqlite3.OperationalError):  # such as a full disk
            raise TrunkhubError(f"the gallery {folder} is unchanged, because: {error}") from error
        raise UnusableGalleryError(
            f"the gallery {folder} is damaged or half copied: {error}; restore it"
        ) from error
