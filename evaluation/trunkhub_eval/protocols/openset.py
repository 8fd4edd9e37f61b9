"""Open-set recognition: classifying the classes that a model knows, and rejecting the others."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from trunkhub import ImageSet, InputError, Result, open_data
from trunkhub.core.errors import as_option
from trunkhub.data.grouping.groups import object_numbers
from trunkhub.data.spec import Choice
from trunkhub.formats.scoring import Scoring
from trunkhub_eval.evaluator import Data, Evaluator, Model
from trunkhub_eval.metrics.intervals import proportion
from trunkhub_eval.metrics.rejection import auroc, oscr
from trunkhub_eval.options import OpenSetOptions, check_choice, split_options
from trunkhub_eval.scores import Scores, answers_of, outcomes_of
from trunkhub_export.arrays import Floats, Ints, blocks
from trunkhub_export.head import Head, nearest_mean_head, threshold_at
from trunkhub_export.running.cache import Features
from trunkhub_export.running.classes import UNKNOWN, MatchedHead, match_head

_TPR = 0.95


def openset(model: Model, data: Data, **options: Unpack[OpenSetOptions]) -> Result:
    """Measure how well a score tells the known classes from the other classes of `data`.

    The known classes are the head's. Without a head, or with `known`, an image's score is its
    cosine with the nearest mean of a known class's training images.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        **options: Any of `OpenSetOptions`.

    Returns:
        The stored result. Its metrics include `auroc`, `oscr` and `threshold`, the least score
        of a known image.
    """
    options, shared = split_options(OpenSetOptions, options)
    scoring = options["scoring"]
    tpr = options["tpr"]
    known = options["known"]

    if scoring is not None:
        check_choice("scoring", scoring, Scoring)
    if tpr is not None and not 0 < tpr <= 1:
        raise InputError(f"tpr is a fraction above 0 and up to 1, such as 0.95, not {tpr}")

    evaluator = Evaluator(model, data, **shared)
    head = evaluator.extractor.head
    used = {}
    if head is None or known is not None:
        if scoring not in (None, "cosine"):
            raise InputError(
                f"class means are scored by cosine, not {scoring}; drop {as_option('scoring')}"
            )
        examples = evaluator.features(_known_training_images(evaluator, known))
        head = nearest_mean_head(examples.values, examples.labels, evaluator.dataset.classes)
        used["train"] = examples.images
    matched = match_head(head, evaluator.dataset.classes, evaluator.dataset.listed_classes)
    rule = scoring or head.scoring

    # Check before the slow extraction, and again after it, as unreadable images may have been left
    # out.
    _check_both_kinds(evaluator, matched.outputs[evaluator.scored.labels])
    scored = evaluator.features(evaluator.scored)
    targets = matched.outputs[scored.labels]
    _check_both_kinds(evaluator, targets)

    confidence, predicted = _score_and_predict(head, rule, scored)
    is_known = targets != UNKNOWN
    known_scores = confidence[is_known]
    unknown_scores = confidence[~is_known]
    correct = (predicted == targets)[is_known]

    # Which classes are known is part of the question, though the model may decide it.
    settings: dict[str, object] = {
        "scoring": rule,
        "known_classes": len(np.unique(targets[is_known])),
    }
    details = {"known_images": len(known_scores), "unknown_images": len(unknown_scores)}

    # The model's own threshold holds only for its own scoring rule.
    is_set_on_scored = False
    if tpr is None and head.threshold is not None and rule == head.scoring:
        threshold = head.threshold
    else:
        val = _known_validation_images(evaluator, matched)
        calibration_scores = _score_and_predict(head, rule, val)[0] if val else known_scores
        threshold = threshold_at(calibration_scores, tpr or _TPR)
        is_set_on_scored = not val
        settings["tpr"] = tpr or _TPR
        details["threshold_images"] = len(calibration_scores)

    objects = object_numbers(scored.images)
    known_objects = objects[is_known]
    unknown_objects = objects[~is_known]
    scores = Scores(
        {
            "auroc": auroc(known_scores, unknown_scores),
            "oscr": oscr(known_scores, correct, unknown_scores),
            "fpr_at_95_tpr": proportion(
                unknown_scores >= threshold_at(known_scores, 0.95), unknown_objects
            ),
            "top1": proportion(correct, known_objects),
            "threshold": threshold,
            "tpr_at_threshold": proportion(known_scores >= threshold, known_objects),
            "fpr_at_threshold": proportion(unknown_scores >= threshold, unknown_objects),
        },
        details,
        outcomes_of(correct, "top1", scored.images.subset(is_known)),
        replace(answers_of(matched, scored), score=confidence),
    )
    if is_set_on_scored:
        scores.metrics |= dict.fromkeys(("tpr_at_threshold", "fpr_at_threshold"), np.nan)
    return evaluator.finish("openset", settings, scores, **used, **{evaluator.split: scored.images})


def _known_training_images(evaluator: Evaluator, known: Choice | None) -> ImageSet:
    """Return the training images of the known classes, less those that set the threshold."""
    train = evaluator.train
    if known is None and np.isin(evaluator.scored.labels, train.labels).all():
        evaluator.note(f"Every other class counts as known; choose them with {as_option('known')}.")
        known = "0::2"
    parts = _validation(evaluator)
    if parts:
        train = parts[0]
    if known is not None:
        known_classes = open_data(evaluator.dataset, classes=known).classes
        train = train.subset(train.labels_in(known_classes) >= 0)
    if not len(train):
        raise InputError(f"the known classes of {evaluator.dataset.name} have no training images")
    return train


def _check_both_kinds(evaluator: Evaluator, targets: Ints) -> None:
    if not 0 < np.count_nonzero(targets == UNKNOWN) < len(targets):
        raise InputError(
            f"{evaluator.extractor.name} knows {'none' if targets[0] == UNKNOWN else 'all'} of the "
            f"classes of {evaluator.dataset.name}; openset needs some that it was trained on, "
            f"under the same names, and some others, or a choice of them with {as_option('known')}"
        )


def _score_and_predict(head: Head, rule: Scoring, features: Features) -> tuple[Floats, Ints]:
    """Return each image's score and predicted output."""
    parts = [features.values[part] for part in blocks(len(features), 4096)]
    return (
        np.concatenate([head.scores(part, rule).max(axis=1) for part in parts]),
        np.concatenate([head(part).argmax(axis=1) for part in parts]),
    )


def _validation(evaluator: Evaluator) -> tuple[ImageSet, ImageSet] | None:
    try:
        return evaluator.validation if evaluator.split == "test" else None
    except InputError:  # too few training images, or none
        return None


def _known_validation_images(evaluator: Evaluator, matched: MatchedHead) -> Features | None:
    parts = _validation(evaluator)
    if parts:
        _, val = parts
        is_known = matched.outputs[val.labels] != UNKNOWN
        if is_known.any():
            return evaluator.features(val.subset(is_known))
    evaluator.note("The threshold was set on the scored images, so no rates are measured at it.")
    return None
