"""The linear probe: logistic regression on the features' principal axes, swept over its penalty."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from trunkhub.core.console import progress
from trunkhub_eval.probes.lbfgs import (
    LOGITS_KEPT,
    NUMPY,
    Array,
    Backend,
    LogisticRegression,
    make_problem,
)
from trunkhub_export import Head
from trunkhub_export.arrays import Floats, Ints, blocks

PAPER_PENALTIES = tuple(np.logspace(5, -6, 45).tolist())
# A looser path saves nothing: the extrapolation passes its errors on, and they grow.
_LOOSE_TOLERANCE = 1e-5
_TIGHT_TOLERANCE = 1e-6
_CONTENDERS = 5
_ABSENT_CLASS_BIAS = -1e30
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Sweep:
    classifier: Head
    """Fitted to the training and the validation features together."""
    penalty: float
    accuracies: dict[float, float]
    """Each penalty's validation accuracy, in percent."""


def fit(
    train: tuple[Floats, Ints],
    val: tuple[Floats, Ints],
    *,
    num_classes: int,
    penalties: Sequence[float] = PAPER_PENALTIES,
    backend: Backend = NUMPY,
    ties: Literal["strongest", "weakest"] = "strongest",
) -> Sweep:
    """Fit (features, labels) at every penalty, and refit at the most accurate on `val`.

    Penalties fall in equal ratios. `ties` says which of equally accurate ones wins. A class without
    images to fit is never predicted.
    """
    axes = PCA(train[0], backend, later=len(val[0]))
    classes, labels = np.unique(train[1], return_inverse=True)
    coordinates = axes.project(train[0], val[0])
    fitted = coordinates[: len(labels)]
    held_out = coordinates[len(labels) :]

    def accuracy(weights: Array) -> float:
        parts = blocks(len(held_out), max(1, LOGITS_KEPT // len(classes)))
        predicted = np.concatenate(
            [backend.get((held_out[part] @ weights.T).argmax(axis=1)) for part in parts]
        )
        return 100 * float((classes[predicted] == val[1]).mean())

    def ranked(accuracies: dict[float, float]) -> list[float]:
        return sorted(accuracies, key=lambda p: (-accuracies[p], p if ties == "weakest" else -p))

    fits, accuracies = _fit_all(make_problem(fitted, labels, backend), penalties, accuracy, ranked)
    best = ranked(accuracies)[0]

    # Refit on the training and the validation features together, from the best solution.
    start = fits[best]
    if not axes.complete:  # the validation features widen the span
        features = np.concatenate([train[0], val[0]])
        chosen = axes.classifier(start)
        axes = PCA(features, backend)
        coordinates = axes.project(features)
        start = axes.weights(chosen)
    present, labels = np.unique(np.concatenate([train[1], val[1]]), return_inverse=True)
    problem = make_problem(coordinates, labels, backend)
    if len(present) != len(classes):  # A class that only `val` has gives the weights a new shape.
        start = problem.origin
    weights = problem.solve(start, best, _TIGHT_TOLERANCE)
    return Sweep(
        _with_all_classes(axes.classifier(weights), present, num_classes), best, accuracies
    )


def _fit_all(
    problem: LogisticRegression,
    penalties: Sequence[float],
    accuracy: Callable[[Array], float],
    ranked: Callable[[dict[float, float]], list[float]],
) -> tuple[dict[float, Array], dict[float, float]]:
    """Solve every penalty loosely, and go on until the most accurate few are solved tightly."""
    fits: dict[float, Array] = {}
    accuracies = {}
    before = problem.origin
    last = problem.origin
    with progress("Penalties", len(penalties)) as advance:
        for penalty in penalties:
            # Solutions move smoothly with the penalty's logarithm: go on in a straight line.
            start = 2 * last - before
            before = last
            last = problem.solve(start, penalty, _LOOSE_TOLERANCE)
            fits[penalty] = last
            accuracies[penalty] = accuracy(last)
            # Only the best solutions so far are kept, to bound the memory.
            fits = {kept: fits[kept] for kept in ranked(accuracies)[: 3 * _CONTENDERS]}
            advance()

    # A tight solution may change the ranking, and bring another loose one among the best.
    tight: set[float] = set()
    while True:
        loose = set(ranked(accuracies)[:_CONTENDERS]) - tight
        if not loose:
            return fits, accuracies
        for penalty in loose:
            fits[penalty] = problem.solve(fits.get(penalty, last), penalty, _TIGHT_TOLERANCE)
            accuracies[penalty] = accuracy(fits[penalty])
        tight |= loose


def _with_all_classes(fitted: Head, classes: Ints, num_classes: int) -> Head:
    """Give the head an output for every class. Those that were not fitted never win."""
    weight = np.zeros((num_classes, fitted.weight.shape[1]), np.float32)
    bias = np.full(num_classes, _ABSENT_CLASS_BIAS, np.float32)
    weight[classes] = fitted.weight
    bias[classes] = fitted.bias
    return Head(weight=weight, bias=bias)


class PCA:
    """The coordinates in which features are fitted. With N < D only N axes matter.

    Centring and rotating changes neither a penalised fit's objective nor its predictions.
    """

    def __init__(self, features: Floats, backend: Backend = NUMPY, *, later: int = 0) -> None:
        """If `later` more samples would fill the space, keep all D axes, to serve those too."""
        self.backend = backend
        xp = backend.xp
        count, width = features.shape
        self.complete = count + later > width
        self._mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        if self.complete:
            scatter = sum(block.T @ block for block in self._centred(features))
            self._axes = backend.eigenvectors(scatter)
        else:
            # The N x N Gram matrix is smaller. Its eigenvector u gives the axis X'u / |X'u|.
            centred = backend.put((features - self._mean).astype(np.float64))
            values, vectors = xp.linalg.eigh(centred @ centred.T)
            kept = values > 1e-10 * values[-1]
            axes = centred.T @ (vectors[:, kept] / xp.sqrt(values[kept]))
            self._axes = xp.asarray(axes, dtype=xp.float32)

    def project(self, *sets: Floats) -> Array:
        """Return the (N, R + 1) coordinates of all sets' rows. The last is 1, for the bias."""
        xp = self.backend.xp
        shape = (sum(map(len, sets)), self._axes.shape[1] + 1)
        coordinates = xp.ones(shape, dtype=xp.float32, device=self.backend.device)
        start = 0
        for block in chain.from_iterable(map(self._centred, sets)):
            coordinates[start : start + len(block), :-1] = block @ self._axes
            start += len(block)
        return coordinates

    def classifier(self, weights: Array) -> Head:
        """Turn (K, R + 1) weights on these axes into a classifier of the original features."""
        weight = self.backend.get(weights[:, :-1] @ self._axes.T)
        return Head(weight=weight, bias=self.backend.get(weights[:, -1]) - weight @ self._mean)

    def weights(self, classifier: Head) -> Array:
        """The inverse of `classifier`."""
        bias = classifier.bias + classifier.weight @ self._mean
        parts = [self.backend.put(classifier.weight) @ self._axes, self.backend.put(bias[:, None])]
        return self.backend.xp.concat(parts, axis=1)

    def _centred(self, features: Floats) -> Iterator[Array]:
        for part in blocks(len(features), _ROWS_AT_ONCE):
            yield self.backend.put(np.asarray(features[part] - self._mean, np.float32))
