"""Which of a gallery's images show one object: the source's own groups, or else repeated shots.

Repeats are found in the thumbnails, so it does not matter when each image was added, or whether
its file is still there.
"""

import io
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from trunkhub.core.console import muted
from trunkhub.data.dataset import ImageSet
from trunkhub.data.grouping.links import Links, equal_pairs, join_links
from trunkhub.data.grouping.names import name_links
from trunkhub.data.grouping.pixels import pixel_links
from trunkhub.data.listing import as_paths
from trunkhub_export.arrays import Floats, Ints, l2_normalize
from trunkhub_serve.gallery.tables import from_blobs

_SIDE = 24
_SAME_SCENE = 0.995  # the correlation of two small grey pictures


class Sample(NamedTuple):
    vectors: Floats
    labels: Ints
    """Indices into the classes that were asked for."""
    groups: Ints
    """Equal for the images of one object."""


@dataclass(frozen=True)
class _Thumbnails:
    jpegs: Sequence[bytes]

    def read(self, row: int) -> bytes:
        return self.jpegs[row]


def sample_groups(db: sqlite3.Connection, classes: Sequence[str], most: int) -> Sample:
    """Take up to `most` images of each of these classes, always the same ones, and group them."""
    query = (
        "SELECT ?, vector, group_key, path, jpeg FROM images JOIN thumbnails USING (hash) "
        "WHERE label = ? ORDER BY hash LIMIT ?"
    )
    rows: list[sqlite3.Row] = []
    for index, label in enumerate(classes):
        rows += db.execute(query, [index, label, most])
    indices, blobs, keys, paths, jpegs = zip(*rows, strict=True)
    labels = np.array(indices)

    # Where the source states an image's group, that holds, and its pixels link it to nothing.
    is_stated = np.array([key is not None for key in keys])
    stated_keys = np.array([key for key in keys if key], "S16")
    stated = equal_pairs(stated_keys, np.flatnonzero(is_stated))
    repeats = _find_repeats(classes, labels, paths, jpegs)  # (2, pairs)
    repeats = repeats[:, ~is_stated[repeats].any(axis=0)]
    groups = join_links(len(rows), stated, repeats)
    groups = np.where(groups >= 0, groups, np.arange(len(rows)))  # the others are each alone

    width = len(blobs[0]) // np.dtype(np.float32).itemsize
    return Sample(from_blobs(blobs, width), labels, groups)


def _find_repeats(
    classes: Sequence[str], labels: Ints, paths: Sequence[str], jpegs: Sequence[bytes]
) -> Links:
    nothing = np.full(len(labels), -1)
    images = ImageSet(
        labels=labels.astype(np.int64),
        classes=tuple(classes),
        domain_labels=nothing,
        domains=(),
        groups=nothing,
        rows=np.arange(len(labels)),
        _reader=_Thumbnails(jpegs),
        _paths=as_paths(paths),
    )
    with muted():
        links = [pixel_links(images), name_links(images), _same_scenes(labels, jpegs)]
    return np.concatenate(links, axis=1)


def _same_scenes(labels: Ints, jpegs: Sequence[bytes]) -> Links:
    """Link pictures that are all but equal.

    `pixel_links` judges a pair against other objects, and a gallery may hold only one burst.
    """
    greys = [Image.open(io.BytesIO(jpeg)).convert("L").resize((_SIDE, _SIDE)) for jpeg in jpegs]
    pixels = np.array(greys, np.float32).reshape(len(greys), -1)
    pixels = l2_normalize(pixels - pixels.mean(axis=1, keepdims=True))
    is_same = (pixels @ pixels.T >= _SAME_SCENE) & (labels[:, None] == labels)
    return np.array(np.nonzero(np.triu(is_same, k=1)))
