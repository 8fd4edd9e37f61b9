"""How alike two sets of features are."""

import numpy as np
from numpy.typing import NDArray

from trunkhub_export.metadata import Floats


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


def _unit(outputs: Floats) -> NDArray[np.float64]:
    rows = outputs.reshape(len(outputs), -1).astype(np.float64)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
