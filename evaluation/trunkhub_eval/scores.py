"""What a protocol measured, and the scores that every classifying protocol reports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub import ImageSet
from trunkhub.data.grouping.groups import object_numbers
from trunkhub.formats.results import Outcomes
from trunkhub.formats.rows import write_rows
from trunkhub_eval.metrics.accuracy import (
    RankedAnswers,
    calibration_error,
    mean_per_class,
    per_class,
)
from trunkhub_eval.metrics.intervals import MeanInterval, proportion, wilson
from trunkhub_export.arrays import Floats, Ints, Mask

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
    objects = object_numbers(images)
    metrics: dict[str, MeanInterval | float] = {"top1": proportion(correct, objects)}
    if ranked and len(answers) > 5:
        metrics["top5"] = proportion(predictions.rank < 5, objects)
    metrics["mean_per_class"] = mean_per_class(correct, images.labels, objects)
    if ranked:
        metrics["ece"] = calibration_error(predictions.confidence, correct)
    wrong = np.flatnonzero(~correct)
    worst = wrong[np.argsort(-predictions.confidence[wrong], kind="stable")[:_MISTAKES_KEPT]]
    details = {
        **_class_details(predictions, images),
        "objects": int(objects.max()) + 1,
        "mistakes": [_mistake(predictions, answers, index) for index in worst.tolist()],
        **_confusion(predictions, answers),
    }
    outcomes = outcomes_of(correct, "top1", images)
    said = Answers(images, answers, predictions.predicted, predictions.confidence)
    return Scores(metrics, details, outcomes, said)


def outcomes_of(correct: Mask, metric: str, images: ImageSet) -> Outcomes:
    outcomes = Outcomes.pack(correct.tolist(), metric=metric, cases=images.fingerprint)
    has_groups = (images.groups >= 0).any()
    return outcomes.with_objects(object_numbers(images).tolist()) if has_groups else outcomes


def _class_details(predictions: RankedAnswers, images: ImageSet) -> dict[str, Any]:
    """Return each class's recall with its interval, and a table that adds precision and F1."""
    # A model's outputs need not be numbered as the data's classes are.
    output_of = dict(zip(images.labels.tolist(), predictions.truth.tolist(), strict=True))
    times_named = Counter(predictions.predicted.tolist())
    details: dict[str, Any] = {"per_class": {}, "per_class_intervals": {}, "classes": {}}
    for recall in per_class(predictions.correct, images.labels, object_numbers(images)):
        name = images.classes[recall.label]
        value, low, high = (round(x, 2) for x in wilson(recall.fraction, recall.effective_count))
        hits = recall.fraction * recall.images
        named = times_named[output_of[recall.label]]
        details["per_class"][name] = value
        details["per_class_intervals"][name] = [low, high]
        details["classes"][name] = {
            "precision": round(100 * hits / named, 2) if named else None,
            "recall": value,
            "f1": round(200 * hits / (named + recall.images), 2),
            "images": recall.images,
            "objects": recall.objects,
        }
    return details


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
