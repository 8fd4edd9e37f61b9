"""What a protocol measured, and the scores that every classifying protocol reports."""

import math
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
from trunkhub_eval.metrics.intervals import MeanInterval, paired_difference, proportion, wilson
from trunkhub_export.arrays import Floats, Ints, Mask, blocks
from trunkhub_export.running.cache import Features
from trunkhub_export.running.classes import MatchedHead

_MISTAKES_KEPT = 12
_MATRIX_CLASSES = 20
_PAIRS = 6
_IMAGES_A_SIDE = 3


@dataclass(frozen=True)
class Answers:
    """What a model said of each image."""

    images: ImageSet
    names: Sequence[str]
    predicted: Ints
    """Indices into `names`."""
    score: Floats
    """As in `predict`: by the model's scoring rule."""
    probability: Floats

    def write(self, path: Path) -> None:
        types = {"path": "string", "label": "string", "prediction": "string", "score": "float"}
        with write_rows(path, types | {"probability": "float"}) as append:
            append(
                path=list(self.images.paths()),
                label=[self.images.classes[label] for label in self.images.labels],
                prediction=[self.names[output] for output in self.predicted],
                score=self.score.astype(np.float32),
                probability=self.probability.astype(np.float32),
            )


def answers_of(matched: MatchedHead, features: Features) -> Answers:
    """Return the most probable class of each image, with its score and its probability."""
    columns = []
    for part in blocks(len(features), 4096):
        probabilities = matched.head.probabilities(features.values[part])
        best = probabilities.argmax(axis=1)
        scores = matched.head.scores(features.values[part])[np.arange(len(best)), best]
        columns.append((best, scores, probabilities.max(axis=1)))
    predicted, score, probability = map(np.concatenate, zip(*columns, strict=True))
    return Answers(features.images, matched.names, predicted, score, probability)


@dataclass
class Scores:
    metrics: dict[str, MeanInterval | float]
    """NaN stands for undefined, and is stored as null."""
    details: dict[str, Any] = field(default_factory=dict)
    outcomes: Outcomes | None = None
    answers: Answers | None = None

    @property
    def values(self) -> dict[str, float | None]:
        """Each metric's value, as a result stores it."""
        values = {
            name: metric.value if isinstance(metric, MeanInterval) else metric
            for name, metric in self.metrics.items()
        }
        return {name: float(x) if math.isfinite(x) else None for name, x in values.items()}

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return {
            name: (metric.low, metric.high)
            for name, metric in self.metrics.items()
            if isinstance(metric, MeanInterval)
        }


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
    confidence = predictions.confidence  # which is also the score of a probe, and of a vote
    per_image = Answers(images, answers, predictions.predicted, confidence, confidence)
    return Scores(metrics, details, outcomes, per_image)


def majority_baseline(correct: Mask, images: ImageSet, train: ImageSet) -> dict[str, Any]:
    """Compare with always answering the class that is commonest in `train`."""
    commonest = int(np.bincount(train.labels[train.labels >= 0], minlength=1).argmax())
    baseline_correct = images.labels == commonest
    lead = paired_difference(
        baseline_correct.astype(np.int64), correct.astype(np.int64), objects=object_numbers(images)
    )
    return {
        "class": images.classes[commonest],
        "top1": round(100 * float(baseline_correct.mean()), 2),
        "lead": [round(value, 2) for value in lead],
    }


def outcomes_of(correct: Mask, metric: str, images: ImageSet) -> Outcomes:
    outcomes = Outcomes.pack(correct.tolist(), metric=metric, cases=images.fingerprint)
    has_groups = (images.groups >= 0).any()
    return outcomes.with_objects(object_numbers(images).tolist()) if has_groups else outcomes


def _class_details(predictions: RankedAnswers, images: ImageSet) -> dict[str, Any]:
    """Return each class's recall with its interval, and a table that adds precision and F1."""
    # A model's outputs need not be numbered as the data's classes are.
    output_of = dict(zip(images.labels.tolist(), predictions.truth.tolist(), strict=True))
    times_predicted = Counter(predictions.predicted.tolist())
    details: dict[str, Any] = {"per_class": {}, "per_class_intervals": {}, "classes": {}}
    for recall in per_class(predictions.correct, images.labels, object_numbers(images)):
        name = images.classes[recall.label]
        value, low, high = (round(x, 2) for x in wilson(recall.fraction, recall.effective_count))
        hits = recall.fraction * recall.images
        predicted = times_predicted[output_of[recall.label]]
        details["per_class"][name] = value
        details["per_class_intervals"][name] = [low, high]
        details["classes"][name] = {
            "precision": round(100 * hits / predicted, 2) if predicted else None,
            "recall": value,
            "f1": round(200 * hits / (predicted + recall.images), 2),
            "images": recall.images,
            "objects": recall.objects,
        }
    details["untested_classes"] = [
        name for name in images.classes if name not in details["classes"]
    ]
    return details


def _confusion(predictions: RankedAnswers, names: Sequence[str]) -> dict[str, Any]:
    """The pairs of classes that are confused most, and the confusion matrix of their classes."""
    truth = predictions.truth
    predicted = predictions.predicted
    # Sorting each (truth, prediction) row counts both directions of a confusion as one pair.
    mistakes = np.sort(np.column_stack([truth, predicted])[truth != predicted], axis=1)
    pair_counts = Counter(map(tuple, mistakes.tolist()))
    pairs = [pair for pair, _ in pair_counts.most_common()]

    # The matrix shows the most confused classes first, and then others while there is room.
    candidates = [*chain(*pairs), *np.unique(truth).tolist()]
    shown = list(dict.fromkeys(candidates))[:_MATRIX_CLASSES]
    rows = [np.bincount(predicted[truth == label], minlength=len(names)) for label in shown]

    def side(label: int, other: int) -> dict[str, Any]:
        images = np.flatnonzero(truth == label)
        mistaken = predicted[images] == other
        # An image that was taken for a third class is an example of neither.
        examples = np.concatenate([images[mistaken], images[predicted[images] == label]])
        examples = examples[:_IMAGES_A_SIDE]
        return {"class": names[label], "mistaken": int(mistaken.sum()), "images": examples.tolist()}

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
