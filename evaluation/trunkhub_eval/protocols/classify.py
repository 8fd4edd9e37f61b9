"""The accuracy of a model's own classifier."""

from typing import Unpack

import numpy as np

from trunkhub import Dataset, InputError, Result, open_data
from trunkhub.data.grouping.groups import object_numbers
from trunkhub.formats.model_folder import RECIPE
from trunkhub_eval.evaluator import Data, Evaluator, Model
from trunkhub_eval.metrics.accuracy import predict
from trunkhub_eval.metrics.intervals import proportion
from trunkhub_eval.options import EvalOptions
from trunkhub_eval.scores import answers_of, classification, majority_baseline
from trunkhub_export import Extractor, load_extractor
from trunkhub_export.running.classes import (
    UNKNOWN,
    imagenet_classes,
    logits_in_blocks,
    require_head,
)


def classify(model: Model, data: Data, **options: Unpack[EvalOptions]) -> Result:
    """Score a model's classifier: top-1, top-5, balanced accuracy and calibration error.

    Classes are matched by name, and for an ImageNet model by WordNet id. If `data` has only some
    of the model's classes, `top1_restricted` is the accuracy when choosing among those alone.
    The default `split` is `test`, but an ImageNet model scores all of a source that has no splits.

    Args:
        model: Any MODEL, or an extractor.
        data: Any labelled DATA.
        **options: The split, device and other `EvalOptions`.

    Returns:
        The stored result. Its metrics are `top1`, `top5`, `mean_per_class` and `ece`.
        `details["classes"]` has each class's precision, recall and F1.
    """
    if options.get("split") is None:
        data = open_data(data)
        size = options.pop("image_size", None)
        mode = options.pop("crop_mode", None)
        model = load_extractor(
            model, device=options.get("device", "auto"), image_size=size, crop_mode=mode
        )
        options["split"] = "all" if _is_imagenet_model(model) and _lacks_splits(data) else "test"

    evaluator = Evaluator(model, data, uses_train=False, keeps_crop=True, **options)
    classes = evaluator.dataset.classes
    matched = require_head(
        evaluator.extractor, classes, "classify", evaluator.dataset.listed_classes
    )
    unknown = [
        label for label in np.unique(evaluator.scored.labels) if matched.outputs[label] == UNKNOWN
    ]
    if unknown:
        raise InputError(
            f"{evaluator.extractor.name} has no output for {len(unknown)} of the classes of "
            f"{evaluator.dataset.name}, such as {classes[unknown[0]]!r} (its own are named like "
            f"{matched.names[0]!r}); leave them out with ::classes=, or use the linear protocol"
        )

    scored = evaluator.features(evaluator.scored)
    targets = matched.outputs[scored.labels]
    predictions = predict(logits_in_blocks(matched.head, scored.values), targets)
    scores = classification(predictions, scored.images, matched.names)
    scores.answers = answers_of(matched, scored)
    train = evaluator.dataset.splits.get("train", scored.images)
    scores.details["majority"] = majority_baseline(predictions.correct, scored.images, train)

    rule = matched.head.decision
    if rule and rule.alarm_classes:
        evaluator.note(
            "This scores the most probable class. 'predict' follows the model's rule to "
            f"{rule.goal}."
        )

    # If the model has more classes than the data, also score it among the data's alone.
    data_outputs = np.setdiff1d(matched.outputs, UNKNOWN)
    if len(data_outputs) < len(matched.names):
        choices = [
            logits[:, data_outputs].argmax(axis=1)
            for _, logits in logits_in_blocks(matched.head, scored.values)
        ]
        hits = data_outputs[np.concatenate(choices)] == targets
        scores.metrics["top1_restricted"] = proportion(hits, object_numbers(scored.images))
    return evaluator.finish("classify", {}, scores, **{evaluator.split: scored.images})


def _is_imagenet_model(model: Extractor) -> bool:
    """A model with a recipe was trained here, perhaps on the very images that it is shown."""
    if model.head is None or (model.folder and (model.folder / RECIPE).exists()):
        return False
    return len(imagenet_classes(model.head) or ()) >= 1000


def _lacks_splits(data: Dataset) -> bool:
    sampled = any("held out as the test split" in note for note in data.notes)
    return sampled or "test" not in data.splits
