"""Accuracy and calibration of a classifier."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trunkhub_eval.metrics.intervals import MeanInterval, wilson
from trunkhub_export.arrays import Floats, Ints, Mask, softmax

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class RankedAnswers:
    """What is kept of each image's logits."""

    truth: Ints
    predicted: Ints
    confidence: Floats
    """The probability of the predicted class."""
    rank: Ints
    """The true class's place, from 0. Of equal logits, the earlier class comes first."""

    @property
    def correct(self) -> Mask:
        return self.rank == 0


def predict(batches: Iterable[tuple[slice, Floats]], truth: Ints) -> RankedAnswers:
    """Reduce blocks of rows and their logits, so that all logits never have to be held at once."""
    parts = []
    for rows, logits in batches:
        labels = truth[rows]
        true = np.take_along_axis(logits, labels[:, None], axis=1)
        earlier = np.arange(logits.shape[1]) < labels[:, None]
        rank = ((logits > true) | ((logits == true) & earlier)).sum(axis=1)
        parts.append((logits.argmax(axis=1), softmax(logits.astype(np.float64)).max(axis=1), rank))
    return RankedAnswers(truth, *(np.concatenate(column) for column in zip(*parts, strict=True)))


def per_class(correct: Mask, labels: Ints) -> tuple[Ints, Floats, Ints]:
    """Return the classes that occur, with the fraction that is right and the size of each."""
    classes, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return classes, np.bincount(members, weights=correct) / sizes, sizes


def mean_per_class(correct: Mask, labels: Ints) -> MeanInterval:
    """Accuracy with every class weighed alike. The interval uses Kish's effective sample size."""
    _, fractions, sizes = per_class(correct, labels)
    return wilson(float(fractions.mean()), len(sizes) ** 2 / float((1 / sizes).sum()))


def calibration_error(confidence: Floats, correct: Mask) -> float:
    """Expected calibration error in percent, over equally wide bins of confidence."""
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    return float(100 * np.abs(np.bincount(bins, weights=confidence - correct)).sum() / len(bins))
