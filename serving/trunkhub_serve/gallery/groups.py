"""Which of a class's images show one object: the source's own groups, or else bursts."""

import io
import sqlite3

import numpy as np
from PIL import Image

from trunkhub_export.arrays import Floats, Ints, l2_normalize
from trunkhub_serve.gallery.tables import from_blobs

_SIDE = 24
_SAME_SCENE = 0.99  # the correlation of two small grey pictures


def sample_groups(db: sqlite3.Connection, label: str, most: int) -> tuple[Floats, Ints]:
    """Return the vectors of up to `most` images of a class, and a group number for each."""
    query = (
        "SELECT vector, group_key, jpeg FROM images JOIN thumbnails USING (hash) "
        "WHERE label = ? ORDER BY hash LIMIT ?"
    )
    blobs, keys, thumbnails = zip(*db.execute(query, [label, most]), strict=True)
    vectors = from_blobs(blobs, len(blobs[0]) // 4)

    groups = np.array([keys.index(key) if key else row for row, key in enumerate(keys)])
    unstated = np.flatnonzero([key is None for key in keys])
    if len(unstated) > 1:
        groups[unstated] = unstated[_bursts([thumbnails[row] for row in unstated])]
    return vectors, groups


def _bursts(thumbnails: list[bytes]) -> Ints:
    """Return, for each picture, the place of one picture of its burst."""
    greys = [
        Image.open(io.BytesIO(jpeg)).convert("L").resize((_SIDE, _SIDE)) for jpeg in thumbnails
    ]
    pixels = np.array(greys, np.float32).reshape(len(greys), -1)
    pixels = l2_normalize(pixels - pixels.mean(axis=1, keepdims=True))
    bursts = np.arange(len(pixels))
    for row, alike in enumerate(pixels @ pixels.T >= _SAME_SCENE):
        bursts[np.isin(bursts, bursts[alike])] = bursts[row]
    return bursts
