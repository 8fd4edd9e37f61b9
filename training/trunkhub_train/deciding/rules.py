"""Choosing a decision rule from held-out probabilities, as pure functions."""

import math

import numpy as np
from scipy.stats import binom

from trunkhub import InputError
from trunkhub_export.arrays import Floats, Mask

_START_RATIO = 4


def fewest_for_precision(precision: float, risk: float) -> int:
    """Return how many right answers in a row show a precision, at this risk of being wrong."""
    return math.ceil(math.log(risk) / math.log(precision))


def sure_threshold(
    probabilities: Floats, is_right: Mask, precision: float, confidence: float
) -> float:
    """Return the least probability from which answers are right this often, at this confidence.

    Trying many thresholds and keeping one that passes a binomial test would cheat the test. So the
    thresholds are tested in a fixed order, from the surest answers down, until the first fails.
    One early mistake would end that, so a large set has a few starts, which share the risk.

    Args:
        probabilities: That of the answer for one image of each held-out object.
        is_right: Whether each answer is right.
        precision: The least share of the given answers that must be right.
        confidence: How sure that promise must be.
    """
    threshold = _threshold_for(probabilities, is_right, precision, confidence)
    if threshold is not None:
        return threshold

    count = len(probabilities)
    fewest = fewest_for_precision(precision, 1 - confidence)
    promise = f"a precision of {precision:.1%} with {confidence:.0%} confidence"
    if count < fewest:
        cause = f"{count} held-out objects are too few to promise {promise}, which takes {fewest}"
        remedy = "add photos of other objects"
    else:
        cause = f"no threshold promises {promise}, as too many sure answers are wrong"
        remedy = "look for wrong labels with 'trunkhub review'"
    for percent in range(math.floor(100 * precision), 49, -1):
        if _threshold_for(probabilities, is_right, percent / 100, confidence) is not None:
            raise InputError(f"{cause}; {remedy}, or ask for {percent / 100:g}, which holds")
    raise InputError(f"{cause}; {remedy}")


def _threshold_for(
    probabilities: Floats, is_right: Mask, precision: float, confidence: float
) -> float | None:
    count = len(probabilities)
    fewest = fewest_for_precision(precision, 1 - confidence)
    if count < fewest:
        return None
    number_of_starts = 1 + int(math.log(count / fewest, _START_RATIO))
    risk = (1 - confidence) / number_of_starts
    first_start = fewest_for_precision(precision, risk)

    ranked = np.sort(probabilities)[::-1]
    mistakes = np.cumsum(~is_right[np.argsort(-probabilities, kind="stable")])
    answered = np.searchsorted(-ranked, -ranked, side="right")  # equal probabilities go together
    passes = binom.cdf(mistakes[answered - 1], answered, 1 - precision) <= risk

    reached = 0
    for start in first_start * _START_RATIO ** np.arange(number_of_starts):
        if start <= count and passes[start - 1]:
            failures = np.flatnonzero(~passes[start - 1 :])
            reached = max(reached, start - 1 + failures[0] if len(failures) else count)
    return float(ranked[reached - 1]) if reached else None


def cheapest_threshold(alarms: Floats, is_defect: Mask, miss_cost: float) -> float:
    """Return the threshold on `alarms` at which misses and false alarms cost least.

    Each is the probability that an image shows a defect. A false alarm costs 1.
    """
    levels = np.unique(alarms)
    # All thresholds between two neighbouring levels cost the same here. Of those, take the one
    # nearest to the best threshold for true probabilities, but keep a tenth away from the levels.
    margins = np.diff(levels) / 10
    between = np.clip(1 / (1 + miss_cost), levels[:-1] + margins, levels[1:] - margins)
    thresholds = np.concatenate([[0.0], between, [1.0]])
    misses = np.searchsorted(np.sort(alarms[is_defect]), thresholds)
    false_alarms = np.sum(~is_defect) - np.searchsorted(np.sort(alarms[~is_defect]), thresholds)
    return float(thresholds[np.argmin(miss_cost * misses + false_alarms)])


def recall_threshold(defect_alarms: Floats, objects: int, recall: float) -> float:
    """Return the highest threshold at which a new defect is found with a chance of `recall`.

    A new defect is equally likely to rank anywhere among n held-out ones, so the lowest of them
    shows a recall of n / (n + 1), and not of 1.
    """
    missed_share = 1 - recall * (objects + 1) / objects if objects else -1.0
    if missed_share < -1e-9:
        raise InputError(
            f"{objects} held-out objects of those classes are too few to show a recall of "
            f"{recall:.1%}, which takes {math.ceil(recall / (1 - recall) - 1e-9)}; add photos of "
            "other objects, or ask for less"
        )
    return float(np.sort(defect_alarms)[int(max(0.0, missed_share) * len(defect_alarms))])
