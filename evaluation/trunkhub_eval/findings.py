"""What a protocol found, and the findings that every classifying protocol reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trunkhub import ImageSet
from trunkhub.formats.results import Outcomes
from trunkhub_eval.metrics.accuracy import (
    Predictions,
    calibration_error,
    mean_per_class,
    per_class,
)
from trunkhub_eval.metrics.intervals import Estimate, proportion, wilson

_MISTAKES_KEPT = 12


@dataclass
class Findings:
    metrics: dict[str, Estimate | float]
    """NaN stands for undefined, and is stored as null."""
    details: dict[str, Any] = field(default_factory=dict)
    outcomes: Outcomes | None = None


def classification(
    predictions: Predictions, images: ImageSet, answers: Sequence[str], *, ranked: bool = True
) -> Findings:
    """Sum up predictions, which index `answers`. `ranked` ones give every class a probability."""
    correct = predictions.correct
    metrics: dict[str, Estimate | float] = {"top1": proportion(correct)}
    if ranked and len(answers) > 5:
        metrics["top5"] = proportion(predictions.rank < 5)
    metrics["mean_per_class"] = mean_per_class(correct, images.labels)
    if ranked:
        metrics["ece"] = calibration_error(predictions.confidence, correct)
    classes, shares, sizes = per_class(correct, images.labels)
    names = [images.classes[label] for label in classes.tolist()]
    each = dict(zip(names, map(wilson, shares.tolist(), sizes.tolist()), strict=True))
    wrong = np.flatnonzero(~correct)
    worst = wrong[np.argsort(-predictions.confidence[wrong], kind="stable")[:_MISTAKES_KEPT]]
    details = {
        "per_class": {name: round(one.value, 2) for name, one in each.items()},
        "per_class_intervals": {
            name: [round(one.low, 2), round(one.high, 2)] for name, one in each.items()
        },
        "mistakes": [_mistake(predictions, answers, index) for index in worst.tolist()],
    }
    outcomes = Outcomes.pack(correct.tolist(), metric="top1", cases=images.fingerprint)
    return Findings(metrics, details, outcomes)


def _mistake(predictions: Predictions, answers: Sequence[str], index: int) -> Mapping[str, Any]:
    return {
        "image": index,
        "predicted": answers[predictions.predicted[index]],
        "confidence": round(float(predictions.confidence[index]), 4),
    }
