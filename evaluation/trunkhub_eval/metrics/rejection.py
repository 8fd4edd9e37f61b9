"""Telling known classes from unknown ones. A higher score means more likely known."""

import math

import numpy as np

from trunkhub_eval.metrics.intervals import MeanInterval, normal
from trunkhub_export.arrays import Floats, Mask


def auroc(known: Floats, unknown: Floats) -> MeanInterval:
    """The chance that a known image outscores an unknown one. A tie counts half."""
    return oscr(known, np.ones(len(known), bool), unknown)


def oscr(known: Floats, correct: Mask, unknown: Floats) -> MeanInterval:
    """The area under correct classification rate against false positive rate.

    That is the chance that a known image is classified correctly and outscores an unknown one,
    so DeLong's variance of the AUROC carries over.
    """
    # These are DeLong's placement values: for each image, the fraction of its pairs with the other
    # kind that count as right.
    of_known = correct * _count_below(unknown, known) / len(unknown)
    of_unknown = (correct.sum() - _count_below(known[correct], unknown)) / len(known)
    variance = sum(
        float(fractions.var(ddof=1)) / len(fractions) if len(fractions) > 1 else math.inf
        for fractions in (of_known, of_unknown)
    )
    return normal(float(of_known.mean()), math.sqrt(variance), min(len(known), len(unknown)))


def _count_below(population: Floats, scores: Floats) -> Floats:
    ordered = np.sort(population)
    return (np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / 2
