"""The L-BFGS probe that the linear and transfer protocols share."""

from collections.abc import Callable, Sequence

import numpy as np

from trunkhub import ImageSet
from trunkhub.core.hardware import is_mps
from trunkhub_eval.evaluator import Evaluator
from trunkhub_eval.metrics.accuracy import predict
from trunkhub_eval.probes import logistic
from trunkhub_eval.probes.lbfgs import Backend
from trunkhub_eval.scores import Scores, classification
from trunkhub_eval.splits import hold_out_of
from trunkhub_export import Head
from trunkhub_export.running.cache import Features
from trunkhub_export.running.classes import logits_in_blocks


def probe(
    evaluator: Evaluator, penalties: Callable[[Features], Sequence[float]]
) -> tuple[Scores, dict[str, ImageSet]]:
    """Tune, refit and score. Return the scores and the images that they rest on."""
    fit, tune = map(evaluator.features, evaluator.tuning_split())
    scored = evaluator.features(evaluator.scored)
    device = "cpu" if is_mps(evaluator.device) else evaluator.device  # the solver needs float64

    # Images that the model has learnt are right under any penalty, however harmful. For such a
    # model a tie on the validation images is no reason to choose the stronger penalty.
    knows_classes = hold_out_of(evaluator.extractor, evaluator.dataset) is not None
    sweep = logistic.fit(
        (fit.values, fit.labels),
        (tune.values, tune.labels),
        num_classes=len(evaluator.dataset.classes),
        penalties=penalties(fit),
        backend=Backend("numpy" if device == "cpu" else "torch", device),
        ties="weakest" if knows_classes else "strongest",
    )

    note_unseen_classes(evaluator, scored.images, fit.images, tune.images)
    scores = score(sweep.classifier, scored)
    scores.details["penalty"] = sweep.penalty
    scores.details["validation"] = [list(pair) for pair in sweep.accuracies.items()]
    return scores, name_parts(evaluator, fit.images, tune.images, scored.images)


def name_parts(
    evaluator: Evaluator, fit: ImageSet, tune: ImageSet, scored: ImageSet
) -> dict[str, ImageSet]:
    """Name the three sets as a result records them."""
    tune_name = "val" if evaluator.split == "test" else "tune"
    return {"train": fit, tune_name: tune, evaluator.split: scored}


def score(classifier: Head, scored: Features) -> Scores:
    predictions = predict(logits_in_blocks(classifier, scored.values), scored.labels)
    return classification(predictions, scored.images, scored.images.classes)


def note_unseen_classes(evaluator: Evaluator, scored: ImageSet, *fitted: ImageSet) -> None:
    unseen = np.setdiff1d(scored.labels, np.concatenate([images.labels for images in fitted]))
    if len(unseen):
        evaluator.note(
            f"Classes without training images count as mistakes: {len(unseen)}, "
            f"such as {scored.classes[unseen[0]]!r}."
        )
