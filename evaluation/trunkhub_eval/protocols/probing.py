"""The L-BFGS probe that the linear and transfer protocols share."""

from collections.abc import Callable, Sequence

import numpy as np

from trunkhub import ImageSet
from trunkhub_eval.features import Features
from trunkhub_eval.findings import Findings, classification
from trunkhub_eval.metrics.accuracy import predict
from trunkhub_eval.probes.axes import Classifier
from trunkhub_eval.probes.backend import CUDA, NUMPY
from trunkhub_eval.probes.sweep import sweep
from trunkhub_eval.splits import own_share
from trunkhub_eval.trial import Trial


def probe(
    trial: Trial, penalties: Callable[[Features], Sequence[float]]
) -> tuple[Findings, dict[str, ImageSet]]:
    """Tune, refit and score. Return the findings and the images that they rest on."""
    fit, tune = map(trial.features, trial.tuning_split())
    scored = trial.features(trial.scored)
    found = sweep(
        (fit.values, fit.labels),
        (tune.values, tune.labels),
        num_classes=len(trial.dataset.classes),
        penalties=penalties(fit),
        backend=CUDA if trial.device == "cuda" else NUMPY,
        # Images that the model has learnt are right under any penalty, however harmful.
        ties="strongest" if own_share(trial.extractor, trial.dataset) is None else "weakest",
    )
    note_unseen_classes(trial, scored.images, fit.images, tune.images)
    findings = score(found.classifier, scored)
    findings.details["penalty"] = found.penalty
    findings.details["validation"] = [list(pair) for pair in found.accuracies.items()]
    return findings, name_parts(trial, fit.images, tune.images, scored.images)


def name_parts(
    trial: Trial, fit: ImageSet, tune: ImageSet, scored: ImageSet
) -> dict[str, ImageSet]:
    return {"train": fit, "val" if trial.split == "test" else "tune": tune, trial.split: scored}


def score(classifier: Classifier, scored: Features) -> Findings:
    predictions = predict(classifier.logits(scored.values, scored.labels))
    return classification(predictions, scored.images, scored.images.classes)


def note_unseen_classes(trial: Trial, scored: ImageSet, *fitted: ImageSet) -> None:
    unseen = np.setdiff1d(scored.labels, np.concatenate([images.labels for images in fitted]))
    if len(unseen):
        trial.note(
            f"Classes without training images count as mistakes: {len(unseen)}, "
            f"such as {scored.classes[unseen[0]]!r}."
        )
