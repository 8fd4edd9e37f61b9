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
        candidates = (
            gallery[part] if normalized else l2_normalize(np.asarray(gallery[part], np.float32))
        )
        for asked in blocks(len(queries), _QUERY_BLOCK):
            similarities = l2_normalize(np.asarray(queries[asked], np.float32)) @ candidates.T
            best[asked], rows[asked] = _merge(best[asked], rows[asked], similarities, part.start)
    return best, rows


def _merge(best: Floats, rows: Ints, similarities: Floats, offset: int) -> tuple[Floats, Ints]:
    count, k = best.shape
    # After the first blocks few candidates beat the k-th best, and a comparison finds them.
    passing = similarities > best[:, -1:]
    if np.count_nonzero(passing) > 4 * best.size:
        passing &= similarities >= np.partition(similarities, -k, axis=1)[:, -k, None]
    query, column = np.divmod(np.flatnonzero(passing), similarities.shape[1])
    values = np.concatenate([best.ravel(), similarities[query, column]])
    places = np.concatenate([rows.ravel(), column + offset])
    owners = np.concatenate([np.repeat(np.arange(count), k), query])
    order = np.lexsort((-values, owners))
    kept = order[np.searchsorted(owners[order], np.arange(count))[:, None] + np.arange(k)]
    return values[kept], places[kept]


def cosines(expected: Floats, given: Floats) -> NDArray[np.float64]:
    """Return the cosine of each pair of rows. Two rows of zeros agree."""
    first, second = _unit(expected), _unit(given)
    both_zero = ~first.any(axis=1) & ~second.any(axis=1)
    return np.where(both_zero, 1.0, (first * second).sum(axis=1).clip(-1, 1))


def neighbour_agreement(expected: Floats, given: Floats) -> float:
    """Return the percentage of rows whose nearest other row is the same on both sides."""
    truth, found = (_unit(side) @ _unit(side).T for side in (expected, given))
    for similarity in (truth, found):
        np.fill_diagonal(similarity, -np.inf)
    chosen = truth[np.arange(len(truth)), found.argmax(axis=1)]
    return 100 * float(np.mean(chosen >= truth.max(axis=1) - 1e-7))  # copies of an image tie


def _unit(outputs: Floats) -> Floats:
    return l2_normalize(outputs.reshape(len(outputs), -1).astype(np.float64))
