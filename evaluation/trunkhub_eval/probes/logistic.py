"""Multinomial logistic regression by preconditioned L-BFGS.

It minimises the summed cross-entropy plus penalty / 2 * |W|^2, with a free bias: scikit-learn's
objective for C = 1 / penalty. Weights are (K, R + 1) on the features' principal axes, bias last.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trunkhub.console import log
from trunkhub_eval.arrays import Ints, blocks
from trunkhub_eval.probes.backend import NUMPY, Array, Backend

_HISTORY = 10
_MAX_ITERATIONS = 2000
_PRECONDITIONER_LIFE = 15
_ROUNDING = 1e-7
# Smaller probabilities would be denormal numbers, which slow a matrix product a hundredfold.
_LEAST_LOG_PROBABILITY = -50.0

Preconditioner = Callable[[Array], Array]
History = deque[tuple[Array, Array, float]]


@dataclass(frozen=True)
class _Point:
    weights: Array
    logits: Array
    """Shape (K, N). They move linearly with the weights, so a trial step needs no product."""
    value: float
    residuals: Array
    """The objective's gradient with respect to the logits."""


class Problem:
    """Labelled coordinates to fit. Labels are 0 to K - 1, and each occurs."""

    def __init__(self, coordinates: Array, labels: Ints, backend: Backend = NUMPY) -> None:
        self._xp, self._x = backend.xp, coordinates
        count, width = coordinates.shape
        self._true = (backend.put(labels.astype(np.int64)), backend.put(np.arange(count)))
        self._penalised = backend.put((np.arange(width) < width - 1).astype(np.float32))
        sizes = np.bincount(labels)
        priors = np.zeros((len(sizes), width), np.float32)
        priors[:, -1] = np.log(sizes) - np.log(sizes).mean()
        self.origin = backend.put(priors)
        """The solution for an infinite penalty."""
        self._value_at_origin = float(sizes @ np.log(count / sizes))

    def solve(self, start: Array, penalty: float, tolerance: float) -> Array:
        """Descend until a step promises less than `tolerance` of what is at stake."""
        point = self._evaluate(start, start @ self._x.T, penalty)
        gradient = self._gradient(point, penalty)
        history: History = deque(maxlen=_HISTORY)
        for iteration in range(_MAX_ITERATIONS):
            if iteration % _PRECONDITIONER_LIFE == 0:
                precondition = self._preconditioner(point, penalty)
            direction = _two_loops(gradient, history, precondition)
            slope = _dot(gradient, direction)
            # Under a strong penalty the whole gain is a sliver of the objective.
            at_stake = min(point.value, self._value_at_origin - point.value)
            if not -slope > max(tolerance * at_stake, 1e-10 * point.value):
                break
            if (better := self._search(point, direction, slope, penalty)) is None:
                break  # float32 can tell no further progress
            previous, gradient = gradient, self._gradient(better, penalty)
            change, turn, point = better.weights - point.weights, gradient - previous, better
            if (curvature := _dot(change, turn)) > 0:
                history.append((change, turn, curvature))
        else:
            log.warning("The fit at the penalty %.3g has not converged", penalty)
        return point.weights

    def _evaluate(self, weights: Array, logits: Array, penalty: float) -> _Point:
        xp = self._xp
        shares = logits - xp.amax(logits, axis=0)
        margins = shares[self._true]
        xp.exp(xp.clip(shares, _LEAST_LOG_PROBABILITY, None, out=shares), out=shares)
        # The wrong classes are summed alone, because float32 loses 1 - p when p is near 1.
        true = shares[self._true]
        shares[self._true] = 0
        wrong = shares.sum(axis=0)
        shares[self._true] = -wrong
        shares *= 1 / (true + wrong)
        loss = float((xp.log1p(wrong + (true - 1)) - margins).sum(dtype=xp.float64))
        norm = float((weights[:, :-1] * weights[:, :-1]).sum(dtype=xp.float64))
        return _Point(weights, logits, loss + penalty / 2 * norm, shares)

    def _gradient(self, point: _Point, penalty: float) -> Array:
        return point.residuals @ self._x + (penalty * self._penalised) * point.weights

    def _preconditioner(self, point: _Point, penalty: float) -> Preconditioner:
        """Approximate the inverse Hessian, one class at a time.

        A class's block is the second moment of the features, weighted by p(1 - p). That weight lies
        on the few images near the class, whose common offset would couple all axes. Centred on
        their mean, the block is nearly diagonal.
        """
        xp = self._xp
        curvatures = xp.abs(point.residuals)
        curvatures *= 1 - curvatures
        totals = curvatures.sum(axis=1, keepdims=True) + 1e-20
        means = (curvatures @ self._x) * self._penalised / totals
        parts = blocks(len(self._x), 2**20 // self._x.shape[1])
        squares = sum(curvatures[:, part] @ xp.square(self._x[part]) for part in parts)
        spreads = xp.maximum(squares - totals * means * means, 1e-4 * squares)
        inverse = 1 / (spreads + (penalty * self._penalised + 1e-20))

        def precondition(gradient: Array) -> Array:
            step = (gradient - gradient[:, -1:] * means) * inverse
            step[:, -1] -= xp.einsum("kr,kr->k", step, means)
            # Softmax ignores what all classes share, so the optimum has none of it.
            return step - step.mean(axis=0)

        return precondition

    def _search(
        self, point: _Point, direction: Array, slope: float, penalty: float
    ) -> _Point | None:
        """Back off from a whole step, along a fitted parabola, until the objective falls enough."""
        step, shift = 1.0, direction @ self._x.T
        for _ in range(30):
            trial = self._evaluate(point.weights + step * direction, point.logits + shift, penalty)
            if trial.value < point.value * (1 + _ROUNDING) + 1e-4 * step * slope:
                return trial
            excess = trial.value - point.value - step * slope
            shrink = max(0.1, -slope * step / (2 * excess)) if math.isfinite(excess) else 0.1
            step, shift = step * shrink, shift * shrink
            if -slope * step < _ROUNDING * point.value:
                break
        return None


def _two_loops(gradient: Array, history: History, precondition: Preconditioner) -> Array:
    """The L-BFGS direction, with `precondition` as the first guess of the inverse Hessian."""
    direction, shares = -gradient, []
    for change, turn, curvature in reversed(history):
        shares.append(_dot(change, direction) / curvature)
        direction -= shares[-1] * turn
    direction = precondition(direction)
    if history:
        _, turn, curvature = history[-1]
        if (assumed := _dot(turn, precondition(turn))) > 0:
            direction *= curvature / assumed
    for (change, turn, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - _dot(turn, direction) / curvature) * change
    return direction


def _dot(first: Array, second: Array) -> float:
    return float(first.reshape(-1) @ second.reshape(-1))
