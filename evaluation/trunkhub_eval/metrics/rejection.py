"""Telling known classes from unknown ones. A higher score means more likely known."""

import math

import numpy as np

from trunkhub.formats.model_folder import Scoring
from trunkhub_eval.arrays import Floats, Mask, softmax
from trunkhub_eval.metrics.intervals import Estimate, normal


def known_score(rule: Scoring, logits: Floats, features: Floats) -> Floats:
    """Score images by one of the rules that a model folder can name."""
    logits = logits.astype(np.float64)
    if rule == "max_softmax":
        return softmax(logits).max(axis=1)
    if rule == "max_sigmoid":
        return np.exp(-np.logaddexp(0, -logits.max(axis=1)))
    if rule == "reciprocal":
        return logits.max(axis=1) + np.square(features, dtype=np.float64).mean(axis=1)
    return logits.max(axis=1)


def auroc(known: Floats, unknown: Floats) -> Estimate:
    """The chance that a known image outscores an unknown one. A tie counts half."""
    return oscr(known, np.ones(len(known), bool), unknown)


def oscr(known: Floats, correct: Mask, unknown: Floats) -> Estimate:
    """The area under correct classification rate against false positive rate.

    That is the chance that a known image is classified correctly and outscores an unknown one,
    so DeLong's variance of the AUROC carries over.
    """
    of_known = correct * _count_below(unknown, known) / len(unknown)
    of_unknown = (correct.sum() - _count_below(known[correct], unknown)) / len(known)
    variance = sum(
        float(shares.var(ddof=1)) / len(shares) if len(shares) > 1 else math.inf
        for shares in (of_known, of_unknown)
    )
    return normal(float(of_known.mean()), math.sqrt(variance), min(len(known), len(unknown)))


def threshold_at(known: Floats, rate: float) -> float:
    """The highest threshold that at least the share `rate` of the known scores reach."""
    accepted = max(1, math.ceil(rate * len(known) - 1e-9))
    return float(np.sort(known)[-accepted])


def _count_below(population: Floats, scores: Floats) -> Floats:
    ordered = np.sort(population)
    return (np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / 2
