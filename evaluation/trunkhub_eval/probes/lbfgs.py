"""Multinomial logistic regression by preconditioned L-BFGS.

It minimises the summed cross-entropy plus penalty / 2 * |W|^2, with a free bias: scikit-learn's
objective for C = 1 / penalty. Weights are (K, R + 1), bias last.
"""

from __future__ import annotations

import importlib
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from trunkhub.core.errors import TrunkhubError
from trunkhub_export.arrays import Ints, blocks

LOGITS_KEPT = 2**25  # the solver holds about six arrays of this size
_HISTORY = 10
_MAX_ITERATIONS = 20_000
_PRECONDITIONER_LIFE = 15
_ROUNDING = 1e-7
# Smaller probabilities would be denormal numbers, which slow a matrix product a hundredfold.
_LEAST_LOG_PROBABILITY = -50.0

Array = Any
"""A NumPy array or a PyTorch tensor, according to the backend."""
Preconditioner = Callable[[Array], Array]
History = deque[tuple[Array, Array, float]]
"""For each recent step: the change of the weights s, that of the gradient y, and s . y."""


@dataclass(frozen=True)
class Backend:
    """Where the solver's arrays live. It uses only what NumPy and PyTorch spell alike."""

    library: Literal["numpy", "torch"] = "numpy"
    device: str = "cpu"

    @property
    def xp(self) -> Any:
        return importlib.import_module(self.library)

    def put(self, array: NDArray[Any]) -> Array:
        return self.xp.asarray(array, device=self.device)

    def get(self, array: Array) -> NDArray[Any]:
        return array if self.library == "numpy" else array.cpu().numpy()

    def eigenvectors(self, symmetric: Array) -> Array:
        if self.library == "numpy":  # its own would work in float64, and take twice as long
            return scipy.linalg.eigh(symmetric, driver="evd")[1]
        return self.xp.linalg.eigh(symmetric)[1]


NUMPY = Backend()


def make_problem(coordinates: Array, labels: Ints, backend: Backend) -> LogisticRegression:
    is_large = len(labels) * (int(labels.max()) + 1) > LOGITS_KEPT
    regression = BlockwiseRegression if is_large else LogisticRegression
    return regression(coordinates, labels, backend)


@dataclass(frozen=True)
class _Point:
    weights: Array
    logits: Array
    """Shape (K, N). They move linearly with the weights, so a trial step needs no product."""
    value: float
    residuals: Array
    """The objective's gradient with respect to the logits."""


class LogisticRegression:
    """Labelled coordinates to fit. Labels are 0 to K - 1, and each occurs."""

    def __init__(self, coordinates: Array, labels: Ints, backend: Backend = NUMPY) -> None:
        self._xp = backend.xp
        self._x = coordinates
        count, width = coordinates.shape
        self._labels = backend.put(labels.astype(np.int64))
        self._columns = backend.put(np.arange(count))
        self._penalised = backend.put((np.arange(width) < width - 1).astype(np.float32))
        sizes = np.bincount(labels)
        priors = np.zeros((len(sizes), width), np.float32)
        priors[:, -1] = np.log(sizes) - np.log(sizes).mean()
        self.origin = backend.put(priors)
        """The solution for an infinite penalty."""
        self._value_at_origin = float(sizes @ np.log(count / sizes))

    def solve(self, start: Array, penalty: float, tolerance: float) -> Array:
        """Descend until a step's predicted gain is a fraction `tolerance` of the objective.

        If the gain over `origin` is smaller than the objective, the fraction is of that gain.
        """
        point = self._evaluate(start, self._logits(start), penalty)
        gradient = self._gradient(point, penalty)
        history: History = deque(maxlen=_HISTORY)
        for iteration in range(_MAX_ITERATIONS):
            if iteration % _PRECONDITIONER_LIFE == 0:
                precondition = self._preconditioner(point, penalty)
            direction = _two_loop_direction(gradient, history, precondition)
            slope = _dot(gradient, direction)

            # Under a strong penalty the whole gain is a sliver of the objective.
            scale = min(point.value, self._value_at_origin - point.value)
            if not -slope > max(tolerance * scale, 1e-10 * point.value):
                break

            better = self._line_search(point, direction, slope, penalty)
            if better is None:
                break  # float32 can tell no further progress

            previous = gradient
            gradient = self._gradient(better, penalty)
            weight_change = better.weights - point.weights
            gradient_change = gradient - previous
            point = better
            curvature = _dot(weight_change, gradient_change)
            if curvature > 0:
                history.append((weight_change, gradient_change, curvature))
        else:
            raise TrunkhubError(
                f"the linear probe has not converged in {_MAX_ITERATIONS:,} steps at the penalty "
                f"{penalty:.3g}, so it has no score; 'trunkhub eval knn' needs no fitting"
            )
        return point.weights

    def _logits(self, weights: Array) -> Array:
        return weights @ self._x.T

    def _evaluate(self, weights: Array, logits: Array, penalty: float) -> _Point:
        loss, residuals = self._loss(logits, self._labels)
        return _Point(weights, logits, loss + self._penalty(weights, penalty), residuals)

    def _penalty(self, weights: Array, penalty: float) -> float:
        return penalty / 2 * float((weights[:, :-1] * weights[:, :-1]).sum(dtype=self._xp.float64))

    def _loss(self, logits: Array, labels: Array) -> tuple[float, Array]:
        """Return the summed cross-entropy of (K, N) logits, and its gradient."""
        xp = self._xp
        at_truth = (labels, self._columns[: len(labels)])
        # One (K, N) array is reused in place: shifted logits, their exponentials, and p - one_hot.
        probabilities = logits - xp.amax(logits, axis=0)
        margins = probabilities[at_truth]
        xp.clip(probabilities, _LEAST_LOG_PROBABILITY, None, out=probabilities)
        xp.exp(probabilities, out=probabilities)

        # The wrong classes are summed alone, because float32 loses 1 - p when p is near 1.
        true = probabilities[at_truth]
        probabilities[at_truth] = 0
        wrong = probabilities.sum(axis=0)
        probabilities[at_truth] = -wrong
        probabilities *= 1 / (true + wrong)
        loss = float((xp.log1p(wrong + (true - 1)) - margins).sum(dtype=xp.float64))
        return loss, probabilities

    def _gradient(self, point: _Point, penalty: float) -> Array:
        return point.residuals @ self._x + (penalty * self._penalised) * point.weights

    def _moments(self, point: _Point) -> list[Array]:
        return self._weighted_moments(point.residuals, self._x)

    def _weighted_moments(self, residuals: Array, x: Array) -> list[Array]:
        """Return each class's sums of 1, x and x squared, weighted by p(1 - p)."""
        curvatures = self._xp.abs(residuals)
        curvatures *= 1 - curvatures
        parts = blocks(len(x), 2**20 // x.shape[1])
        squares = sum(curvatures[:, part] @ self._xp.square(x[part]) for part in parts)
        return [curvatures.sum(axis=1, keepdims=True), curvatures @ x, squares]

    def _preconditioner(self, point: _Point, penalty: float) -> Preconditioner:
        """Approximate the inverse Hessian, one class at a time.

        A class's block is the second moment of the features, weighted by p(1 - p). That weight lies
        on the few images near the class, whose common offset would couple all axes. Centred on
        their mean, the block is nearly diagonal.
        """
        xp = self._xp
        totals, sums, squares = self._moments(point)
        totals = totals + 1e-20
        means = sums * self._penalised / totals
        spreads = xp.maximum(squares - totals * means * means, 1e-4 * squares)
        inverse = 1 / (spreads + (penalty * self._penalised + 1e-20))

        def precondition(gradient: Array) -> Array:
            step = (gradient - gradient[:, -1:] * means) * inverse
            step[:, -1] -= xp.einsum("kr,kr->k", step, means)
            # Softmax ignores what all classes share, so the optimum has none of it.
            return step - step.mean(axis=0)

        return precondition

    def _line_search(
        self, point: _Point, direction: Array, slope: float, penalty: float
    ) -> _Point | None:
        """Back off from a whole step, along a fitted parabola, until the objective falls enough."""
        step = 1.0
        shift = self._logits(direction)
        for _ in range(30):
            trial = self._evaluate(point.weights + step * direction, point.logits + shift, penalty)
            # This is Armijo's condition, with room for float32's rounding.
            if trial.value < point.value * (1 + _ROUNDING) + 1e-4 * step * slope:
                return trial
            excess = trial.value - point.value - step * slope
            shrink = max(0.1, -slope * step / (2 * excess)) if math.isfinite(excess) else 0.1
            step = step * shrink
            shift = shift * shrink
            if -slope * step < _ROUNDING * point.value:
                break
        return None


class BlockwiseRegression(LogisticRegression):
    """Computes the logits anew for each block of samples, where all would not fit in memory.

    A point's `logits` are then a zero, and its `residuals` the loss's gradient by the weights.
    """

    def _logits(self, weights: Array) -> Array:
        return 0.0

    def _blocks(self, weights: Array) -> Iterator[tuple[Array, float, Array]]:
        for part in blocks(len(self._x), max(1, LOGITS_KEPT // 8 // len(weights))):
            x = self._x[part]
            loss, residuals = self._loss(weights @ x.T, self._labels[part])
            yield x, loss, residuals

    def _evaluate(self, weights: Array, logits: Array, penalty: float) -> _Point:
        value = self._penalty(weights, penalty)
        gradient = self._xp.zeros_like(weights)
        for x, loss, residuals in self._blocks(weights):
            value += loss
            gradient += residuals @ x
        return _Point(weights, logits, value, gradient)

    def _gradient(self, point: _Point, penalty: float) -> Array:
        return point.residuals + (penalty * self._penalised) * point.weights

    def _moments(self, point: _Point) -> list[Array]:
        totals: list[Array] = [0, 0, 0]
        for x, _, residuals in self._blocks(point.weights):
            moments = self._weighted_moments(residuals, x)
            totals = [total + moment for total, moment in zip(totals, moments, strict=True)]
        return totals


def _two_loop_direction(gradient: Array, history: History, precondition: Preconditioner) -> Array:
    """The L-BFGS direction, with `precondition` as the first guess of the inverse Hessian."""
    direction = -gradient
    alphas = []
    for weight_change, gradient_change, curvature in reversed(history):
        alphas.append(_dot(weight_change, direction) / curvature)
        direction -= alphas[-1] * gradient_change

    direction = precondition(direction)
    if history:
        _, gradient_change, curvature = history[-1]
        assumed_curvature = _dot(gradient_change, precondition(gradient_change))
        if assumed_curvature > 0:
            direction *= curvature / assumed_curvature

    for (weight_change, gradient_change, curvature), alpha in zip(
        history, reversed(alphas), strict=True
    ):
        direction += (alpha - _dot(gradient_change, direction) / curvature) * weight_change
    return direction


def _dot(first: Array, second: Array) -> float:
    return float(first.reshape(-1) @ second.reshape(-1))
