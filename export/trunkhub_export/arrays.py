"""Array types, and small helpers for working through large arrays a block at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def blocks(count: int, size: int) -> Iterator[slice]:
    """Cut `range(count)` into consecutive slices of at most `size`."""
    size = max(1, size)
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))


def l2_normalize(vectors: Floats) -> Floats:
    """Scale vectors, along the last axis, to length 1. A zero vector stays zero."""
    lengths = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)


def softmax(logits: Floats) -> Floats:
    """Softmax along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def subsample(count: int, most: int) -> Ints:
    """Pick up to `most` of `range(count)`, in order, at random but always the same."""
    # RandomState, unlike Generator, promises the same numbers in every NumPy version.
    return np.sort(np.random.RandomState(0).permutation(count)[:most])
