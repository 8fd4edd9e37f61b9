"""Keeping a gallery's class means and threshold in step with its images."""

import sqlite3
from collections.abc import Iterable

import numpy as np

from trunkhub_serve.gallery.tables import from_blobs, read_facts, row_blocks, to_blob, write_facts
from trunkhub_serve.gallery.threshold import calibrate_gallery


def refresh_classes(db: sqlite3.Connection, labels: Iterable[str | None]) -> None:
    """End a change to the images of these classes."""
    facts = read_facts(db)
    for label in labels:
        if label is not None:
            _refresh_mean(db, label, facts["dimensions"])
    write_facts(db, **calibrate_gallery(db, facts)._asdict())


def _refresh_mean(db: sqlite3.Connection, label: str, width: int) -> None:
    total = np.zeros(width)
    count = 0
    cursor = db.execute("SELECT vector FROM images WHERE label = ?", [label])
    for rows in row_blocks(cursor):
        total += from_blobs((blob for (blob,) in rows), width).sum(axis=0, dtype=np.float64)
        count += len(rows)
    db.execute("DELETE FROM classes WHERE label = ?", [label])
    if count:
        db.execute("INSERT INTO classes VALUES (?, ?, ?)", [label, count, to_blob(total / count)])
