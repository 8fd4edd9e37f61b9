"""Estimates in percent with their 95% confidence intervals."""

import math
from typing import NamedTuple

import numpy as np

from trunkhub_export.arrays import Floats, Ints, Mask

Z = 1.959963984540054


class MeanInterval(NamedTuple):
    value: float
    low: float
    high: float


def wilson(fraction: float, count: float) -> MeanInterval:
    """Wilson's score interval, which keeps its width at 0% and 100%."""
    pull = Z**2 / count
    centre = (fraction + pull / 2) / (1 + pull)
    radius = Z * math.sqrt(fraction * (1 - fraction) / count + pull / (4 * count)) / (1 + pull)
    low, high = max(0.0, min(fraction, centre - radius)), min(1.0, max(fraction, centre + radius))
    return MeanInterval(100 * fraction, 100 * low, 100 * high)


def proportion(hits: Mask) -> MeanInterval:
    return wilson(float(hits.mean()), len(hits))


def normal(fraction: float, standard_error: float, count: int) -> MeanInterval:
    """Cases that all agree show no spread, so their `count` sets the interval."""
    if standard_error == 0:
        return wilson(fraction, count)
    radius = Z * standard_error
    return MeanInterval(
        100 * fraction, 100 * max(0.0, fraction - radius), 100 * min(1.0, fraction + radius)
    )


def mean_fraction(fractions: Floats) -> MeanInterval:
    """The mean of values between 0 and 1. One value alone says nothing of the spread."""
    error = (
        fractions.std(dtype=np.float64) / math.sqrt(len(fractions))
        if len(fractions) > 1
        else math.inf
    )
    return normal(float(fractions.mean(dtype=np.float64)), float(error), len(fractions))


def mean_of_estimates(estimates: list[MeanInterval]) -> MeanInterval:
    """The plain mean of independent estimates, whose distances to their bounds add in squares."""
    values, lows, highs = np.array(estimates).T
    below, above = (np.linalg.norm(values - bound) / len(values) for bound in (lows, highs))
    return MeanInterval(
        float(values.mean()), float(values.mean() - below), float(values.mean() + above)
    )


def paired_difference(first: Ints, second: Ints, out_of: int = 1) -> MeanInterval:
    """How far `second` leads `first`, in points, from their right answers on the same cases.

    Single answers get Agresti and Min's interval, which stays honest with few disagreements.
    """
    gaps = (second.astype(np.float64) - first) / out_of
    if out_of == 1:
        count = len(gaps) + 2
        centre = gaps.sum() / count
        error = math.sqrt(((np.abs(gaps).sum() + 1) / count - centre**2) / count)
    else:
        centre = gaps.mean()
        error = gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else math.inf
    low = max(-1.0, centre - Z * error)
    high = min(1.0, centre + Z * error)
    return MeanInterval(100 * float(gaps.mean()), 100 * float(low), 100 * float(high))
