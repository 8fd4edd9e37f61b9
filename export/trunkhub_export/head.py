"""A classifier over features, and how it tells known classes from unknown ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trunkhub.formats.model_folder import Scoring
from trunkhub_export.arrays import Floats, Ints, blocks, l2_normalize, softmax

COSINE_SCALE = 20.0
"""What cosines are multiplied by to give logits, unless held-out images have chosen a scale."""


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
        return l2_normalize(self.weight)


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
    return threshold_at(held_out, 0.98) if len(held_out) >= 10 else None
