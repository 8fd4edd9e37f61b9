"""Cosine similarity: exact nearest-neighbour search, and how alike two sets of features are."""

import numpy as np
from numpy.typing import NDArray

from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize

_GALLERY_BLOCK = 8192
_QUERY_BLOCK = 1024


def nearest(
    gallery: Floats, queries: Floats, k: int, *, normalized: bool = False
) -> tuple[Floats, Ints]:
    """Return each query's `k` highest similarities and their gallery rows, best first.

    Of equally similar rows, the earlier comes first. A smaller gallery is returned whole.
    `normalized` says that its rows are float32 of unit length already.
    """
    shape = (len(queries), min(k, len(gallery)))
    best = np.full(shape, -np.inf, np.float32)
    rows = np.zeros(shape, np.int64)
    for part in blocks(len(gallery), _GALLERY_BLOCK):
        candidates = gallery[part]
        if not normalized:
            candidates = l2_normalize(np.asarray(candidates, np.float32))
        for asked in blocks(len(queries), _QUERY_BLOCK):
            similarities = l2_normalize(np.asarray(queries[asked], np.float32)) @ candidates.T
            best[asked], rows[asked] = _merge(best[asked], rows[asked], similarities, part.start)
    return best, rows


def _merge(best: Floats, rows: Ints, similarities: Floats, offset: int) -> tuple[Floats, Ints]:
    """Update the `best` (Q, k) and their `rows` with a block (Q, B) that starts at `offset`."""
    num_queries, k = best.shape
    # After the first blocks few candidates beat the k-th best, and a comparison finds them.
    passing = similarities > best[:, -1:]
    if np.count_nonzero(passing) > 4 * best.size:
        passing &= similarities >= np.partition(similarities, -k, axis=1)[:, -k, None]
    query, column = np.divmod(np.flatnonzero(passing), similarities.shape[1])

    # Queries have different numbers of candidates, so all go into one flat list.
    all_values = np.concatenate([best.ravel(), similarities[query, column]])
    all_rows = np.concatenate([rows.ravel(), column + offset])
    all_queries = np.concatenate([np.repeat(np.arange(num_queries), k), query])
    order = np.lexsort((-all_values, all_queries))  # by query, and then best first
    starts = np.searchsorted(all_queries[order], np.arange(num_queries))
    kept = order[starts[:, None] + np.arange(k)]  # (Q, k)
    return all_values[kept], all_rows[kept]


def cosines(expected: Floats, actual: Floats) -> NDArray[np.float64]:
    """Return the cosine of each pair of rows. Two rows of zeros agree."""
    first = _unit(expected)
    second = _unit(actual)
    both_zero = ~first.any(axis=1) & ~second.any(axis=1)
    return np.where(both_zero, 1.0, (first * second).sum(axis=1).clip(-1, 1))


def neighbour_agreement(expected: Floats, actual: Floats) -> float:
    """Return the percentage of rows whose nearest other row is the same on both sides."""
    truth = _cosines_with_others(expected)
    neighbours = _cosines_with_others(actual).argmax(axis=1)
    chosen = truth[np.arange(len(truth)), neighbours]
    return 100 * float(np.mean(chosen >= truth.max(axis=1) - 1e-7))  # copies of an image tie


def _cosines_with_others(features: Floats) -> Floats:
    unit = _unit(features)
    similarities = unit @ unit.T
    np.fill_diagonal(similarities, -np.inf)
    return similarities


def _unit(outputs: Floats) -> Floats:
    return l2_normalize(outputs.reshape(len(outputs), -1).astype(np.float64))
