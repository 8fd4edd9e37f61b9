"""Accuracy and calibration of a classifier."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trunkhub_eval.metrics.intervals import MeanInterval, effective_count, wilson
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
    predicted = []
    confidence = []
    rank = []
    for rows, logits in batches:
        labels = truth[rows]
        true_logit = np.take_along_axis(logits, labels[:, None], axis=1)  # (N, 1)
        is_earlier = np.arange(logits.shape[1]) < labels[:, None]  # (N, K)
        is_ahead = (logits > true_logit) | ((logits == true_logit) & is_earlier)

        predicted.append(logits.argmax(axis=1))
        confidence.append(softmax(logits.astype(np.float64)).max(axis=1))
        rank.append(is_ahead.sum(axis=1))
    return RankedAnswers(
        truth, np.concatenate(predicted), np.concatenate(confidence), np.concatenate(rank)
    )


class ClassRecall(NamedTuple):
    label: int
    fraction: float
    """Of the class's images, how many were named rightly."""
    images: int
    objects: int
    effective_count: float


def per_class(correct: Mask, labels: Ints, objects: Ints | None = None) -> list[ClassRecall]:
    """Return the recall of each class that occurs. `objects` numbers each image's group."""
    if objects is None:
        objects = np.arange(len(labels))
    order = np.argsort(labels, kind="stable")
    class_starts = np.flatnonzero(np.diff(labels[order])) + 1
    return [
        ClassRecall(
            label=int(labels[rows[0]]),
            fraction=float(correct[rows].mean()),
            images=len(rows),
            objects=len(np.unique(objects[rows])),
            effective_count=effective_count(correct[rows], objects[rows]),
        )
        for rows in np.split(order, class_starts)
    ]


def mean_per_class(correct: Mask, labels: Ints, objects: Ints | None = None) -> MeanInterval:
    """Balanced accuracy: every class weighs alike. The interval uses Kish's effective size."""
    recalls = per_class(correct, labels, objects)
    count = len(recalls) ** 2 / sum(1 / recall.effective_count for recall in recalls)
    return wilson(float(np.mean([recall.fraction for recall in recalls])), count)


def calibration_error(confidence: Floats, correct: Mask) -> float:
    """Expected calibration error in percent, over equally wide bins of confidence."""
    inner_edges = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
    bins = np.searchsorted(inner_edges, confidence)
    # ECE = sum over the bins of |summed confidence - right answers| / N.
    gaps = np.bincount(bins, weights=confidence - correct)
    return float(100 * np.abs(gaps).sum() / len(bins))
