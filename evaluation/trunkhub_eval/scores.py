"""What a protocol measured, and the scores that every classifying protocol reports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub import ImageSet
from trunkhub.formats.results import Outcomes
from trunkhub.formats.rows import write_rows
from trunkhub_eval.metrics.accuracy import (
    RankedAnswers,
    calibration_error,
    mean_per_class,
    per_class,
)
from trunkhub_eval.metrics.intervals import MeanInterval, proportion, wilson
from trunkhub_export.arrays import Floats, Ints

_MISTAKES_KEPT = 12
_MATRIX_CLASSES, _PAIRS, _IMAGES_A_SIDE = 20, 6, 3


@dataclass(frozen=True)
class Answers:
    """What a model said of each image."""

    images: ImageSet
    names: Sequence[str]
    predicted: Ints
    """Indices into `names`."""
    score: Floats

    def write(self, path: Path) -> None:
        types = {"path": "string", "label": "string", "prediction": "string", "score": "float"}
        with write_rows(path, types) as append:
            append(
                path=list(self.images.paths()),
                label=[self.images.classes[label] for label in self.images.labels],
                prediction=[self.names[output] for output in self.predicted],
                score=self.score.astype(np.float32),
            )


@dataclass
class Scores:
    metrics: dict[str, MeanInterval | float]
    """NaN stands for undefined, and is stored as null."""
    details: dict[str, Any] = field(default_factory=dict)
    outcomes: Outcomes | None = None
    answers: Answers | None = None


def classification(
    predictions: RankedAnswers, images: ImageSet, answers: Sequence[str], *, ranked: bool = True
) -> Scores:
    """Sum up predictions, which index `answers`. `ranked` ones give every class a probability."""
    correct = predictions.correct
    metrics: dict[str, MeanInterval | float] = {"top1": proportion(correct)}
    if ranked and len(answers) > 5:
        metrics["top5"] = proportion(predictions.rank < 5)
    metrics["mean_per_class"] = mean_per_class(correct, images.labels)
    if ranked:
        metrics["ece"] = calibration_error(predictions.confidence, correct)
    classes, fractions, sizes = per_class(correct, images.labels)
    names = [images.classes[label] for label in classes.tolist()]
    each = dict(zip(names, map(wilson, fractions.tolist(), sizes.tolist()), strict=True))
    wrong = np.flatnonzero(~correct)
    worst = wrong[np.argsort(-predictions.confidence[wrong], kind="stable")[:_MISTAKES_KEPT]]
    details = {
        "per_class": {name: round(one.value, 2) for name, one in each.items()},
        "per_class_intervals": {
            name: [round(one.low, 2), round(one.high, 2)] for name, one in each.items()
        },
        "mistakes": [_mistake(predictions, answers, index) for index in worst.tolist()],
        **_confusion(predictions, answers),
    }
    outcomes = Outcomes.pack(correct.tolist(), metric="top1", cases=images.fingerprint)
    said = Answers(images, answers, predictions.predicted, predictions.confidence)
    return Scores(metrics, details, outcomes, said)


def _confusion(predictions: RankedAnswers, names: Sequence[str]) -> dict[str, Any]:
    """The pairs of classes that are confused most, and the confusion matrix of their classes."""
    truth, predicted = predictions.truth, predictions.predicted
    mistakes = np.sort(np.column_stack([truth, predicted])[truth != predicted], axis=1)
    pairs = [pair for pair, _ in Counter(map(tuple, mistakes.tolist())).most_common()]
    shown = list(dict.fromkeys([*chain(*pairs), *np.unique(truth).tolist()]))[:_MATRIX_CLASSES]
    rows = [np.bincount(predicted[truth == label], minlength=len(names)) for label in shown]

    def side(label: int, other: int) -> dict[str, Any]:
        images = np.flatnonzero(truth == label)
        mistaken = predicted[images] == other
        first = images[np.argsort(~mistaken, kind="stable")[:_IMAGES_A_SIDE]]
        return {"class": names[label], "mistaken": int(mistaken.sum()), "images": first.tolist()}

    return {
        "confused_pairs": [[side(a, b), side(b, a)] for a, b in pairs[:_PAIRS]],
        "confusion_matrix": {
            "classes": [names[label] for label in shown],
            # The last column counts predictions of any class that is not shown.
            "counts": [[*row[shown].tolist(), int(row.sum() - row[shown].sum())] for row in rows],
        },
    }


def _mistake(predictions: RankedAnswers, answers: Sequence[str], index: int) -> Mapping[str, Any]:
    return {
        "image": index,
        "predicted": answers[predictions.predicted[index]],
        "confidence": round(float(predictions.confidence[index]), 4),
    }
