"""Keeping a gallery's class means and threshold in step with its images."""

import sqlite3
from collections.abc import Iterable
from typing import Any

import numpy as np

from trunkhub_export.arrays import Floats, l2_normalize, subsample
from trunkhub_export.head import lenient_threshold
from trunkhub_serve.gallery.store import from_blobs, read_facts, to_blob, write_facts

_SAMPLED_CLASSES, _SAMPLED_IMAGES = 500, 2000


def refresh_classes(db: sqlite3.Connection, labels: Iterable[str | None]) -> None:
    """End a change to the images of these classes."""
    facts = read_facts(db)
    width = facts["dimensions"]
    for label in set(labels) - {None}:
        total, count = np.zeros(width), 0
        cursor = db.execute("SELECT vector FROM images WHERE label = ?", [label])
        while rows := cursor.fetchmany(4096):
            total += from_blobs((blob for (blob,) in rows), width).sum(axis=0, dtype=np.float64)
            count += len(rows)
        db.execute("DELETE FROM classes WHERE label = ?", [label])
        if count:
            db.execute(
                "INSERT INTO classes VALUES (?, ?, ?)", [label, count, to_blob(total / count)]
            )
    # A model that trained on these very images fits them too well, so its own threshold caps this.
    thresholds: set[Any] = {
        lenient_threshold(_left_out_scores(db, width)),
        facts["model_threshold"],
    } - {None}
    write_facts(db, revision=facts["revision"] + 1, threshold=min(thresholds, default=None))


def _left_out_scores(db: sqlite3.Connection, width: int) -> Floats:
    """Score some images of each class as if they were not in the gallery."""
    classes = db.execute("SELECT label, count, mean FROM classes ORDER BY label").fetchall()
    means = from_blobs((mean for _, _, mean in classes), width)
    directions, scores = l2_normalize(means), [np.empty(0)]
    places = subsample(len(classes), _SAMPLED_CLASSES).tolist()
    for place in (place for place in places if classes[place][1] > 1):
        label, count, _ = classes[place]
        query = "SELECT vector FROM images WHERE label = ? ORDER BY hash LIMIT ?"
        rows = db.execute(query, [label, _SAMPLED_IMAGES // len(places)])
        vectors = from_blobs((blob for (blob,) in rows), width)
        cosines = vectors @ directions.T
        cosines[:, place] = (vectors * l2_normalize(count * means[place] - vectors)).sum(axis=1)
        scores.append(cosines.max(axis=1))
    return np.concatenate(scores)
