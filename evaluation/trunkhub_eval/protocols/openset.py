"""Open-set recognition: classifying the classes that a model knows, and rejecting the others."""

import numpy as np

from trunkhub import InputError, Result
from trunkhub.files import PathLike
from trunkhub.formats.model_folder import Scoring
from trunkhub.formats.results import Outcomes
from trunkhub.hardware import Device
from trunkhub_eval.arrays import Floats, Ints
from trunkhub_eval.features import Features
from trunkhub_eval.findings import Findings
from trunkhub_eval.heads import UNKNOWN, MatchedHead, require_head
from trunkhub_eval.metrics.intervals import proportion
from trunkhub_eval.metrics.rejection import auroc, known_score, oscr, threshold_at
from trunkhub_eval.splits import Split
from trunkhub_eval.trial import Data, Model, Trial, check_choice


def openset(
    model: Model,
    data: Data,
    *,
    scoring: Scoring | None = None,
    tpr: float = 0.95,
    split: Split = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Measure how well a score tells the head's classes from the other classes of `data`.

    `scoring` defaults to the model's own rule. Accept an image whose score is at least
    `metrics["threshold"]`, which is set to accept the share `tpr` of known validation images.
    """
    if scoring is not None:
        check_choice("scoring", scoring, Scoring)
    if not 0 < tpr <= 1:
        raise InputError(f"tpr is a share above 0 and up to 1, such as 0.95, not {tpr}")
    trial = Trial(
        model,
        data,
        split=split,
        device=device,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        out=out,
    )
    matched = require_head(trial.extractor, trial.dataset.classes, "openset")
    rule = scoring or matched.head.scoring
    _check_both_kinds(trial, matched.outputs[trial.scored.labels])
    scored = trial.features(trial.scored)
    _check_both_kinds(trial, targets := matched.outputs[scored.labels])
    scores, predicted = _apply(matched, rule, scored)
    is_known = targets != UNKNOWN
    known, unknown, correct = scores[is_known], scores[~is_known], (predicted == targets)[is_known]
    val = _known_validation_images(trial, matched)
    threshold = threshold_at(_apply(matched, rule, val)[0] if val else known, tpr)
    findings = Findings(
        {
            "auroc": auroc(known, unknown),
            "oscr": oscr(known, correct, unknown),
            "fpr_at_95_tpr": proportion(unknown >= threshold_at(known, 0.95)),
            "top1": proportion(correct),
            "threshold": threshold,
            "tpr_at_threshold": proportion(known >= threshold),
            "fpr_at_threshold": proportion(unknown >= threshold),
        },
        {
            "known_images": len(known),
            "unknown_images": len(unknown),
            "threshold_images": len(val or known),
        },
        Outcomes.pack(correct, metric="top1", cases=scored.images.subset(is_known).fingerprint),
    )
    # Which classes are known is part of the question, though the model decides it.
    settings = {"scoring": rule, "tpr": tpr, "known_classes": len(np.unique(targets[is_known]))}
    return trial.finish("openset", settings, findings, **{split: scored.images})


def _check_both_kinds(trial: Trial, targets: Ints) -> None:
    if not 0 < np.count_nonzero(targets == UNKNOWN) < len(targets):
        raise InputError(
            f"{trial.extractor.name} knows {'none' if targets[0] == UNKNOWN else 'all'} of the "
            f"classes of {trial.dataset.name}; openset needs some that it was trained on, "
            "under the same names, and some others"
        )


def _apply(matched: MatchedHead, rule: Scoring, features: Features) -> tuple[Floats, Ints]:
    """Return each image's score and predicted output."""
    parts = [
        (known_score(rule, logits, features.values[part]), logits.argmax(axis=1))
        for part, logits in matched.logits(features.values)
    ]
    return np.concatenate([s for s, _ in parts]), np.concatenate([p for _, p in parts])


def _known_validation_images(trial: Trial, matched: MatchedHead) -> Features | None:
    if trial.split == "test":
        try:
            val = trial.validation[1]
        except InputError:
            pass  # too few training images, or none; the note below says what follows
        else:
            if (known := matched.outputs[val.labels] != UNKNOWN).any():
                return trial.features(val.subset(known))
    trial.note("The threshold was set on the scored images, so the rates at it are optimistic.")
    return None
