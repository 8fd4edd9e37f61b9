"""Choosing a logistic regression's penalty on validation data, then refitting on everything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trunkhub.console import progress
from trunkhub_eval.arrays import Floats, Ints
from trunkhub_eval.probes.axes import Axes, Classifier
from trunkhub_eval.probes.backend import NUMPY, Array, Backend
from trunkhub_eval.probes.logistic import Problem

PAPER_PENALTIES = tuple(np.logspace(5, -6, 45).tolist())
# A looser path saves nothing: the extrapolation passes its errors on, and they grow.
_LOOSE, _TIGHT = 1e-5, 1e-6
_CONTENDERS = 5
_NEVER = -1e30


@dataclass(frozen=True)
class Sweep:
    classifier: Classifier
    """Fitted to the training and the validation features together."""
    penalty: float
    accuracies: dict[float, float]
    """Each penalty's validation accuracy, in percent."""


def sweep(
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
    axes = Axes(train[0], backend, later=len(val[0]))
    classes, labels = np.unique(train[1], return_inverse=True)
    coordinates, held_out = axes.project(train[0]), axes.project(val[0])

    def accuracy(weights: Array) -> float:
        predicted = backend.get((held_out @ weights.T).argmax(axis=1))
        return 100 * float((classes[predicted] == val[1]).mean())

    def ranked(accuracies: dict[float, float]) -> list[float]:
        return sorted(accuracies, key=lambda p: (-accuracies[p], p if ties == "weakest" else -p))

    fits, accuracies = _fit_all(Problem(coordinates, labels, backend), penalties, accuracy, ranked)
    best = ranked(accuracies)[0]
    start = fits[best]
    if axes.complete:
        coordinates = backend.xp.concat([coordinates, held_out])
    else:  # the validation features widen the span
        features, chosen = np.concatenate([train[0], val[0]]), axes.classifier(start)
        axes = Axes(features, backend)
        coordinates, start = axes.project(features), axes.weights(chosen)
    present, labels = np.unique(np.concatenate([train[1], val[1]]), return_inverse=True)
    problem = Problem(coordinates, labels, backend)
    weights = problem.solve(start if len(present) == len(classes) else problem.origin, best, _TIGHT)
    return Sweep(_widen(axes.classifier(weights), present, num_classes), best, accuracies)


def _fit_all(
    problem: Problem,
    penalties: Sequence[float],
    accuracy: Callable[[Array], float],
    ranked: Callable[[dict[float, float]], list[float]],
) -> tuple[dict[float, Array], dict[float, float]]:
    """Solve every penalty loosely, and go on until the most accurate few are solved tightly."""
    fits, accuracies = {}, {}
    before = last = problem.origin
    with progress("Penalties", len(penalties)) as advance:
        for penalty in penalties:
            # Solutions move smoothly with the penalty's logarithm: go on in a straight line.
            before, last = last, problem.solve(2 * last - before, penalty, _LOOSE)
            fits[penalty], accuracies[penalty] = last, accuracy(last)
            advance()
    tight: set[float] = set()
    while loose := set(ranked(accuracies)[:_CONTENDERS]) - tight:
        for penalty in loose:
            fits[penalty] = problem.solve(fits[penalty], penalty, _TIGHT)
            accuracies[penalty] = accuracy(fits[penalty])
        tight |= loose
    return fits, accuracies


def _widen(fitted: Classifier, classes: Ints, num_classes: int) -> Classifier:
    weight = np.zeros((num_classes, fitted.weight.shape[1]), np.float32)
    bias = np.full(num_classes, _NEVER, np.float32)
    weight[classes], bias[classes] = fitted.weight, fitted.bias
    return Classifier(weight, bias)
