"""Linking images whose descriptors are unusually close, and joining links into groups."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Links = NDArray[np.int64]
"""Pairs of image indices, of shape (2, number of pairs)."""

_NEIGHBOURS = 20
_RIVALS = 3
_SPREAD = 10
_SAME_PICTURE = 0.02  # a cosine distance that is close however crowded the class is
_LEAF_SIZE = 1024
_TREES = 3
_ROWS_AT_ONCE = 8192
# Descriptors are rounded to whole numbers at this length. Their products are then exact in
# float32, so that every machine and every number of threads finds the same groups.
_LENGTH = 2000


class Closeness(NamedTuple):
    """Distances, as fractions of the distance to other objects."""

    strict: float
    """A pair is linked below this."""
    lenient: float
    """How far that may rise in a set that is full of repeats, where a close pair is one too."""
    full_from: float = 1.0
    """A set is full of repeats if `strict` links this share of its images."""


def close_pairs(
    descriptors: NDArray[np.floating], labels: NDArray[np.int64], closeness: Closeness
) -> Links:
    """Link images of one class that are far closer to each other than to any other object.

    No fixed distance tells one object from a similar one: different solar cells are more alike
    than two shots of one fruit. So, as in Lowe's ratio test, a pair is judged against images that
    must show something else: the twentieth nearest of its class, and the third nearest of other
    classes. The third, because a shot or two of the same object may have a wrong label.

    Args:
        descriptors: Shape (N, D).
        labels: Each image's class.
        closeness: How close a pair must be.
    """
    strict, lenient, full_from = closeness
    vectors = _centred_directions(descriptors)
    references = _distance_to_other_classes(vectors, labels)
    pairs_by_leaf = [np.empty((2, 0), np.int64)]
    distances_by_leaf = [np.empty(0, np.float32)]
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        # A small class has no twentieth neighbour, and its farthest image may be an outlier.
        count = min(_NEIGHBOURS, math.ceil(0.7 * (len(members) - 1)))
        if not count:
            continue
        for leaf in _leaves(vectors[members]):
            rows = members[leaf]
            neighbours, distances = _nearest(vectors[rows], count)  # each (rows, count)
            # In a long burst, the twentieth neighbour is one more frame of it.
            within_class = np.maximum(distances.max(axis=1), _SAME_PICTURE / strict)
            references[rows] = np.minimum(references[rows], within_class)
            is_close = np.maximum(distances, 0) < lenient * references[rows, None]
            pairs_by_leaf.append(
                np.stack([rows[is_close.nonzero()[0]], rows[neighbours[is_close]]])
            )
            distances_by_leaf.append(distances[is_close])

    pairs = np.concatenate(pairs_by_leaf, axis=1)
    pair_distances = np.concatenate(distances_by_leaf)
    pair_references = references[pairs].min(axis=0)
    ratios = pair_distances / np.maximum(pair_references, 1e-6)
    is_certain = ratios < strict
    if len(np.unique(pairs[:, is_certain])) < full_from * len(labels):
        return pairs[:, is_certain]
    # Exact copies suggest no looser repeats, whereas other exposures do.
    limit = np.clip(_SPREAD * np.median(ratios[is_certain]), strict, lenient)
    return pairs[:, ratios < limit]


def _distance_to_other_classes(
    vectors: NDArray[np.int16], labels: NDArray[np.int64]
) -> NDArray[np.float32]:
    nearest = np.full(len(vectors), np.inf, np.float32)
    for rows in _leaves(vectors):
        distances = _cosine_distances(vectors[rows])
        distances[labels[rows, None] == labels[rows]] = np.inf
        place = min(_RIVALS, len(rows)) - 1
        nearest[rows] = np.minimum(nearest[rows], np.partition(distances, place)[:, place])
    return nearest


def _nearest(
    vectors: NDArray[np.int16], count: int
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    distances = _cosine_distances(vectors)
    neighbours = np.argpartition(distances, count - 1)[:, :count]
    return neighbours, np.take_along_axis(distances, neighbours, axis=1)


def equal_pairs(keys: NDArray[np.generic], rows: NDArray[np.int64]) -> Links:
    """Link each of `rows` to the first of them that has the same key. There is a key for each."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    pairs = np.stack([rows, rows[firsts[inverse]]])
    return pairs[:, pairs[0] != pairs[1]]


def join_links(count: int, *links: Links) -> NDArray[np.int64]:
    """Number each image by the first image that it is connected to, or -1 if it has no link.

    SciPy has this, but the runtime distribution does without SciPy.
    """
    first, second = np.concatenate([np.empty((2, 0), np.int64), *links], axis=1)
    roots = np.arange(count)
    # This is union-find on all links at once: hang the higher root under the lower one, then
    # shorten the paths.
    while (roots[first] != roots[second]).any():
        lower = np.minimum(roots[first], roots[second])
        higher = np.maximum(roots[first], roots[second])
        np.minimum.at(roots, higher, lower)
        while (roots[roots] != roots).any():
            roots = roots[roots]
    sizes = np.bincount(roots, minlength=count)
    return np.where(sizes[roots] > 1, roots, -1)


def _centred_directions(descriptors: NDArray[np.floating]) -> NDArray[np.int16]:
    """Remove what all images share, such as the background of a fixed camera."""
    starts = range(0, len(descriptors), _ROWS_AT_ONCE)
    parts = [slice(start, start + _ROWS_AT_ONCE) for start in starts]
    mean = sum(_unit(descriptors[part]).sum(axis=0) for part in parts) / len(descriptors)
    vectors = np.empty(descriptors.shape, np.int16)
    for part in parts:
        units = _unit(descriptors[part])
        is_blank = ~units.any(axis=1, keepdims=True)  # such an image resembles nothing
        vectors[part] = np.where(is_blank, 0, np.rint(_LENGTH * _unit(units - mean)))
    return vectors


def _unit(rows: NDArray[np.floating]) -> NDArray[np.float64]:
    wide = rows.astype(np.float64)
    return wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-6)


def _leaves(vectors: NDArray[np.int16]) -> Iterator[NDArray[np.int64]]:
    """Yield sets of rows that lie near each other: the leaves of random projection trees.

    Comparing within leaves alone takes n log n time. A close pair that one tree divides is
    unlikely to be divided by the others.
    """
    rng = np.random.default_rng(0)
    everything = np.arange(len(vectors))
    is_small = len(vectors) <= _TREES * _LEAF_SIZE  # then comparing all pairs costs no more
    if is_small:
        yield everything
        return
    pending = [everything] * _TREES
    while pending:
        rows = pending.pop()
        if len(rows) <= _LEAF_SIZE:
            yield rows
            continue
        one, other = vectors[rng.choice(rows, 2, replace=False)].astype(np.float32)
        parts = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
        positions = np.concatenate([vectors[part] @ (one - other) for part in parts])
        pending += np.array_split(rows[np.argsort(positions, kind="stable")], 2)


def _cosine_distances(vectors: NDArray[np.int16]) -> NDArray[np.float32]:
    """Return the (N, N) distances, with infinity from each row to itself."""
    floats = vectors.astype(np.float32)
    distances = 1 - (floats @ floats.T) / np.float32(_LENGTH**2)
    np.fill_diagonal(distances, np.inf)
    return distances
