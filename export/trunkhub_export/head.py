"""A classifier over features, and how it tells known classes from unknown ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trunkhub.formats.decision import DecisionRule
from trunkhub.formats.scoring import Scoring
from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize, softmax, subsample

COSINE_SCALE = 20.0
"""What cosines are multiplied by to give logits, unless held-out images have chosen a scale."""

_FEWEST_HELD_OUT = 10
_MOST_LOGITS = 2**21


@dataclass(frozen=True, eq=False, kw_only=True)
class Head:
    """A classifier over an extractor's features: logits are `features @ weight.T + bias`.

    Under the rule `cosine`, the features are first scaled to unit length.
    """

    weight: Floats
    """(classes, features)"""
    bias: Floats
    """(classes,)"""
    classes: tuple[str, ...] | None = None
    """The name of each output, if the model has names."""
    scoring: Scoring = "max_softmax"
    """The rule that tells known classes from unknown ones."""
    threshold: float | None = None
    """The least of the highest `scores` for an image to be known, if the model has one."""
    means: Floats | None = None
    """(classes, features): the class means that `cosine` scores against, if not `weight`."""
    decision: DecisionRule | None = None
    """The operating point that `calibrate` chose, if any."""

    def __call__(self, features: Floats) -> Floats:
        """Classify features.

        Args:
            features: Shape (N, D).

        Returns:
            The logits (N, classes).
        """
        if self.scoring == "cosine":
            features = l2_normalize(features)
        return features @ self.weight.T + self.bias

    def probabilities(self, features: Floats) -> Floats:
        """Say how likely each class is, for an image that is of one of them.

        Args:
            features: Shape (N, D).

        Returns:
            The softmax of the logits (N, classes). For a model from `fit` and for a gallery, it
            is calibrated on held-out groups.
        """
        return softmax(self(features).astype(np.float64))

    def scores(self, features: Floats, scoring: Scoring | None = None) -> Floats:
        """Score each class by the head's rule: a probability, a cosine or a logit.

        Args:
            features: Shape (N, D).
            scoring: A rule in place of the head's own.

        Returns:
            Scores (N, classes). An image's highest says how likely it is of a known class.
        """
        rule = scoring or self.scoring
        if rule == "cosine":
            return l2_normalize(features) @ self._directions.T
        logits = self(features).astype(np.float64)
        if rule == "max_softmax":
            return softmax(logits)
        if rule == "max_sigmoid":
            return np.exp(-np.logaddexp(0, -logits))
        if rule == "reciprocal":
            return logits + np.square(features, dtype=np.float64).mean(axis=1, keepdims=True)
        return logits

    @cached_property
    def _directions(self) -> Floats:
        return l2_normalize(self.weight if self.means is None else self.means)


def class_sums(features: Floats, labels: Ints, num_classes: int) -> Floats:
    """Add up the normalised features of each class."""
    sums = np.zeros((num_classes, features.shape[1]), np.float32)
    for part in blocks(len(features), 8192):
        np.add.at(sums, labels[part], l2_normalize(features[part]))
    return sums


def cosine_head(
    vectors: Floats,
    classes: Sequence[str],
    scale: float = COSINE_SCALE,
    threshold: float | None = None,
) -> Head:
    """Classify by the cosine with one vector for each class."""
    return Head(
        weight=np.float32(scale) * l2_normalize(vectors),
        bias=np.zeros(len(vectors), np.float32),
        classes=tuple(classes),
        scoring="cosine",
        threshold=threshold,
    )


def nearest_mean_head(
    features: Floats, labels: Ints, classes: Sequence[str], scale: float = COSINE_SCALE
) -> Head:
    """Classify by the cosine with each class's mean. A class without images gets no output."""
    present = np.unique(labels)
    sums = class_sums(features, labels, len(classes))[present]
    return cosine_head(sums, [classes[label] for label in present], scale)


def threshold_at(known: Floats, rate: float) -> float:
    """The highest threshold that at least the fraction `rate` of the known scores reach."""
    accepted = max(1, math.ceil(rate * len(known) - 1e-9))
    return float(np.sort(known)[-accepted])


def lenient_threshold(held_out: Floats) -> float | None:
    """The threshold that a model is given, if at least ten held-out images can set it.

    They resemble the training images more than later photos do, so it keeps 98% of them.
    """
    return threshold_at(held_out, 0.98) if len(held_out) >= _FEWEST_HELD_OUT else None


def calibrating_factor(logits: Floats, labels: Ints) -> float:
    """Return what to multiply held-out logits by, so that their softmax is best calibrated.

    This is temperature scaling with Platt's targets: N right answers show a probability of
    (N + 1) / (N + 2), and not of 1. Fewer than ten images leave the logits as they are.
    """
    if len(labels) < _FEWEST_HELD_OUT or logits.shape[1] < 2:
        return 1.0
    rows = subsample(len(labels), _MOST_LOGITS // logits.shape[1])
    centred = (logits[rows] - logits[rows].max(axis=1, keepdims=True)).astype(np.float64)
    doubt = 1 / (len(rows) + 2)
    others = centred.copy()
    others[np.arange(len(rows)), labels[rows]] = -np.inf
    true_logits = centred[np.arange(len(rows)), labels[rows]]
    target = np.mean((1 - doubt) * true_logits + doubt * others.max(axis=1))

    # At the best factor, the mean logit that the softmax expects equals the target's. It rises
    # with the factor, so bisection finds that point.
    low = 1e-2
    high = 1e3
    for _ in range(24):
        factor = math.sqrt(low * high)
        expected = (softmax(factor * centred) * centred).sum(axis=1).mean()
        if expected < target:
            low = factor
        else:
            high = factor
    return factor
