"""Choosing a logistic regression's penalty on validation data, then refitting on everything."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trunkhub.console import progress
from trunkhub_eval.arrays import Floats, Ints
from trunkhub_eval.probes.backend import NUMPY, Array, Backend
from trunkhub_eval.probes.logistic import Axes, Classifier, Point, Problem

PAPER_PENALTIES = tuple(np.logspace(5, -6, 45).tolist())
_LOOSE = 1e-3
_TIGHT = 1e-6
_POLISHED = 5
_ABSENT = -1e30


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
) -> Sweep:
    """Fit (features, labels) at every penalty, and refit at the most accurate on `val`.

    Every penalty is solved loosely, and the best few again to full precision. Of equally accurate
    penalties the strongest wins. A class without images to fit is never predicted.
    """
    axes = Axes(train[0], backend)
    classes, labels = np.unique(train[1], return_inverse=True)
    coordinates, held_out = axes.project(train[0]), axes.project(val[0])
    problem = Problem(coordinates, labels, backend)

    def accuracy(weights: Array) -> float:
        predicted = backend.get((held_out @ weights.T).argmax(axis=1))
        return 100 * float((classes[predicted] == val[1]).mean())

    solutions, accuracies, polished = {}, {}, set()
    with progress("Penalties", len(penalties)) as advance:
        for penalty, point in _path(problem, sorted(penalties, reverse=True)):
            solutions[penalty], accuracies[penalty] = point.weights, accuracy(point.weights)
            advance()
    while rough := set(sorted(accuracies, key=lambda p: -accuracies[p])[:_POLISHED]) - polished:
        for penalty in rough:
            solutions[penalty] = problem.solve(
                problem.at(solutions[penalty]), penalty, _TIGHT
            ).weights
            accuracies[penalty] = accuracy(solutions[penalty])
        polished |= rough
    best = max(accuracies, key=accuracies.__getitem__)
    start = axes.classifier(solutions[best])
    everything = np.concatenate([train[1], val[1]])
    if axes.complete:
        coordinates = backend.xp.concat([coordinates, held_out])
    else:
        features = np.concatenate([train[0], val[0]])
        axes = Axes(features, backend)
        coordinates = axes.project(features)
    present, labels = np.unique(everything, return_inverse=True)
    problem = Problem(coordinates, labels, backend)
    warm = problem.at(axes.weights(start)) if len(present) == len(classes) else problem.origin
    fitted = axes.classifier(problem.solve(warm, best, _TIGHT).weights)
    return Sweep(_widen(fitted, present, num_classes), best, accuracies)


def _path(problem: Problem, penalties: Sequence[float]) -> Iterator[tuple[float, Point]]:
    """Solve from the strongest penalty down, starting each on the line through the last two."""
    before = point = problem.origin
    for index, penalty in enumerate(penalties):
        start = point
        if index > 1:
            ratio = math.log(penalty / penalties[index - 1]) / math.log(
                penalties[index - 1] / penalties[index - 2]
            )
            start = point.moved(point.moved(before, -1), ratio)
        before, point = point, problem.solve(problem.at(start.weights), penalty, _LOOSE)
        yield penalty, point


def _widen(fitted: Classifier, classes: Ints, num_classes: int) -> Classifier:
    weight = np.zeros((num_classes, fitted.weight.shape[1]), np.float32)
    bias = np.full(num_classes, _ABSENT, np.float32)
    weight[classes], bias[classes] = fitted.weight, fitted.bias
    return Classifier(weight, bias)
