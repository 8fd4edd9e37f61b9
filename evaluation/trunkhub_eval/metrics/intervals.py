"""Estimates in percent with their 95% confidence intervals.

Where images come in groups, `objects` numbers the group of each, and an interval resamples whole
groups. Six shots of one tile say little more than one does.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from trunkhub_export.arrays import Floats, Ints, Mask

Z = 1.959963984540054
"""The 97.5% quantile of the standard normal distribution."""


class MeanInterval(NamedTuple):
    value: float
    low: float
    high: float


def wilson(fraction: float, count: float) -> MeanInterval:
    """Wilson's score interval, which keeps its width at 0% and 100%."""
    pull = Z**2 / count
    centre = (fraction + pull / 2) / (1 + pull)
    radius = Z * math.sqrt(fraction * (1 - fraction) / count + pull / (4 * count)) / (1 + pull)
    low = max(0.0, min(fraction, centre - radius))
    high = min(1.0, max(fraction, centre + radius))
    return MeanInterval(100 * fraction, 100 * low, 100 * high)


def proportion(hits: Mask, objects: Ints | None = None) -> MeanInterval:
    return wilson(float(hits.mean()), effective_count(hits, objects))


def effective_count(values: Floats | Mask, objects: Ints | None) -> float:
    """Return how many independent images would pin down the mean of `values` as well.

    This is Korn and Graubard's effective sample size. The variance of the mean is the jackknife's,
    which leaves out one group at a time, and few groups count for less, by Student's t.
    """
    if objects is None:
        return len(values)
    _, members, sizes = np.unique(objects, return_inverse=True, return_counts=True)
    if len(sizes) == len(values):
        return len(values)

    sums = np.bincount(members, weights=values)
    if len(sizes) > 1:
        means_without = (sums.sum() - sums) / (len(values) - sizes)
        variance = (len(sizes) - 1) * means_without.var()
        if variance > 1e-12:
            count = min(np.var(values) / variance, len(values))
            return max(1.0, float(count * (Z / stdtrit(len(sizes) - 1, 0.975)) ** 2))
    # Groups that all agree show no spread, so each counts as one image.
    return float(len(values) ** 2 / np.square(sizes).sum())


def normal(fraction: float, standard_error: float, count: float) -> MeanInterval:
    """The normal interval, or Wilson's for `count` cases if they all agree and show no spread."""
    if standard_error == 0:
        return wilson(fraction, count)
    radius = Z * standard_error
    return MeanInterval(
        100 * fraction, 100 * max(0.0, fraction - radius), 100 * min(1.0, fraction + radius)
    )


def mean_fraction(fractions: Floats, objects: Ints | None = None) -> MeanInterval:
    """The mean of values between 0 and 1. One value alone says nothing of the spread."""
    count = effective_count(fractions, objects)
    error = fractions.std(dtype=np.float64) / math.sqrt(count) if count > 1 else math.inf
    return normal(float(fractions.mean(dtype=np.float64)), float(error), count)


def mean_of_estimates(estimates: list[MeanInterval]) -> MeanInterval:
    """The plain mean of independent estimates, whose distances to their bounds add in squares."""
    values, lows, highs = np.array(estimates).T
    below = np.linalg.norm(values - lows) / len(values)
    above = np.linalg.norm(values - highs) / len(values)
    return MeanInterval(
        float(values.mean()), float(values.mean() - below), float(values.mean() + above)
    )


def paired_difference(
    first: Ints, second: Ints, out_of: int = 1, objects: Ints | None = None
) -> MeanInterval:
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

    # Grouped images say less than independent ones, which widens the interval.
    error *= math.sqrt(len(gaps) / effective_count(gaps, objects))
    low = max(-1.0, centre - Z * error)
    high = min(1.0, centre + Z * error)
    return MeanInterval(100 * float(gaps.mean()), 100 * float(low), 100 * float(high))
