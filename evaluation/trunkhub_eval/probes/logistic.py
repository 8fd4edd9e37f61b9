"""Multinomial logistic regression by preconditioned L-BFGS.

It minimises the summed cross-entropy plus penalty / 2 * |W|^2, with a free bias: scikit-learn's
objective for C = 1 / penalty. Centring and rotating the features changes neither, so the solver
works on their principal axes, where the Hessian is nearly diagonal.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trunkhub_eval.arrays import Floats, Ints, blocks
from trunkhub_eval.probes.backend import NUMPY, Array, Backend

_BLOCK = 8192
_HISTORY = 10
_MAX_ITERATIONS = 1000
# Smaller probabilities would be denormal numbers, which slow a matrix product a hundredfold.
_LEAST_LOG_PROBABILITY = -50.0


@dataclass(frozen=True)
class Classifier:
    weight: Floats
    """Shape (K, D)."""
    bias: Floats

    def logits(self, features: Floats, labels: Ints) -> Iterator[tuple[Floats, Ints]]:
        """Yield the logits a block at a time, each with its labels."""
        for part in blocks(len(features), _BLOCK):
            yield features[part] @ self.weight.T + self.bias, labels[part]


class Axes:
    """The principal axes of some features. With N < D only those N matter to a fit."""

    def __init__(self, features: Floats, backend: Backend = NUMPY) -> None:
        self.backend, xp = backend, backend.xp
        count, width = features.shape
        self.complete = count > width
        self._mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        if self.complete:
            scatter = sum(block.T @ block for _, block in self._centred(features))
            self._axes = xp.linalg.eigh(scatter)[1]
        else:
            centred = backend.put((features - self._mean).astype(np.float64))
            values, vectors = xp.linalg.eigh(centred @ centred.T)
            kept = values > 1e-10 * values[-1]
            axes = centred.T @ (vectors[:, kept] / xp.sqrt(values[kept]))
            self._axes = xp.asarray(axes, dtype=xp.float32)

    def project(self, features: Floats) -> Array:
        """Return (N, R + 1) coordinates. The last is 1, and carries the bias."""
        xp, shape = self.backend.xp, (len(features), self._axes.shape[1] + 1)
        coordinates = xp.ones(shape, dtype=xp.float32, device=self.backend.device)
        for part, block in self._centred(features):
            coordinates[part, :-1] = block @ self._axes
        return coordinates

    def classifier(self, weights: Array) -> Classifier:
        """Turn (K, R + 1) weights on these axes into a classifier of the original features."""
        weight = self.backend.get(weights[:, :-1] @ self._axes.T)
        return Classifier(weight, self.backend.get(weights[:, -1]) - weight @ self._mean)

    def weights(self, classifier: Classifier) -> Array:
        """The inverse of `classifier`."""
        bias = classifier.bias + classifier.weight @ self._mean
        parts = [self.backend.put(classifier.weight) @ self._axes, self.backend.put(bias[:, None])]
        return self.backend.xp.concat(parts, axis=1)

    def _centred(self, features: Floats) -> Iterator[tuple[slice, Array]]:
        for part in blocks(len(features), _BLOCK):
            yield part, self.backend.put(np.asarray(features[part] - self._mean, np.float32))


@dataclass(frozen=True)
class Point:
    """Weights (K, R + 1) with their logits (K, N), which spares a product at every trial step."""

    weights: Array
    logits: Array

    def moved(self, direction: "Point", step: float) -> "Point":
        return Point(self.weights + step * direction.weights, self.logits + step * direction.logits)


class Problem:
    """Labelled coordinates to fit. Labels are 0 to K - 1, and each occurs."""

    def __init__(self, coordinates: Array, labels: Ints, backend: Backend = NUMPY) -> None:
        self._xp, self._x = backend.xp, coordinates
        count, width = coordinates.shape
        self._true = (backend.put(labels.astype(np.int64)), backend.put(np.arange(count)))
        self._variances = self._xp.einsum("nr,nr->r", coordinates, coordinates) / count
        self._penalised = backend.put((np.arange(width) < width - 1).astype(np.float32))
        priors = np.zeros((labels.max() + 1, width), np.float32)
        priors[:, -1] = np.log(np.bincount(labels) / count)
        self.origin = self.at(backend.put(priors))
        """The solution for an infinite penalty."""
        self.products = 0

    def at(self, weights: Array) -> Point:
        return Point(weights, weights @ self._x.T)

    def evaluate(self, point: Point, penalty: float) -> tuple[float, Array]:
        """Return the objective and its gradient with respect to the logits."""
        xp = self._xp
        shares = point.logits - xp.amax(point.logits, axis=0)
        margins = shares[self._true]
        xp.exp(xp.clip(shares, _LEAST_LOG_PROBABILITY, None, out=shares), out=shares)
        # The wrong classes are summed alone, because float32 loses 1 - p when p is near 1.
        true = shares[self._true]
        shares[self._true] = 0
        wrong = shares.sum(axis=0)
        shares[self._true] = -wrong
        shares *= 1 / (true + wrong)
        loss = (xp.log1p(wrong + (true - 1)) - margins).sum(dtype=xp.float64)
        return float(loss) + penalty / 2 * _dot(
            point.weights * self._penalised, point.weights
        ), shares

    def solve(self, start: Point, penalty: float, tolerance: float) -> Point:
        """Descend until a step promises less than `tolerance` times the objective."""
        point, (value, residuals) = start, self.evaluate(start, penalty)
        gradient = self._gradient(point, residuals, penalty)
        history: deque[tuple[Array, Array, float]] = deque(maxlen=_HISTORY)
        for _ in range(_MAX_ITERATIONS):
            direction = _two_loops(gradient, history, self._inverse_diagonal(residuals, penalty))
            slope = _dot(gradient, direction)
            if not -slope > tolerance * value:
                break
            if (found := self._search(point, self.at(direction), value, slope, penalty)) is None:
                break  # float32 can tell no further progress
            step, point, value, residuals = found
            previous, gradient = gradient, self._gradient(point, residuals, penalty)
            change, turn = step * direction, gradient - previous
            if (curvature := _dot(change, turn)) > 0:
                history.append((change, turn, curvature))
        return point

    def _gradient(self, point: Point, residuals: Array, penalty: float) -> Array:
        self.products += 1
        return residuals @ self._x + (penalty * self._penalised) * point.weights

    def _inverse_diagonal(self, residuals: Array, penalty: float) -> Array:
        """Estimate the Hessian as each class's curvature times each axis's variance."""
        sizes = self._xp.abs(residuals)
        curvatures = sizes.sum(axis=1) - self._xp.einsum("kn,kn->k", sizes, sizes)
        return 1 / ((curvatures[:, None] + 1e-12) * self._variances + penalty * self._penalised)

    def _search(
        self, point: Point, direction: Point, value: float, slope: float, penalty: float
    ) -> tuple[float, Point, float, Array] | None:
        """Back off from a whole step, along a fitted parabola, until the objective falls enough."""
        step = 1.0
        for _ in range(12):
            trial = point.moved(direction, step)
            reached, residuals = self.evaluate(trial, penalty)
            if reached < value + 1e-4 * step * slope:
                return step, trial, reached, residuals
            excess = reached - value - step * slope
            step *= max(0.1, -slope * step / (2 * excess)) if math.isfinite(excess) else 0.1
        return None


def _two_loops(
    gradient: Array, history: deque[tuple[Array, Array, float]], inverse_diagonal: Array
) -> Array:
    """The L-BFGS direction, with `inverse_diagonal` as the first guess of the inverse Hessian."""
    direction, shares = -gradient, []
    for change, turn, curvature in reversed(history):
        shares.append(_dot(change, direction) / curvature)
        direction -= shares[-1] * turn
    direction *= inverse_diagonal
    if history:
        _, turn, curvature = history[-1]
        direction *= curvature / _dot(turn, turn * inverse_diagonal)
    for (change, turn, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - _dot(turn, direction) / curvature) * change
    return direction


def _dot(first: Array, second: Array) -> float:
    return float(first.reshape(-1) @ second.reshape(-1))
