"""The accuracy of a model's own classifier."""

import numpy as np

from trunkhub import InputError, Result
from trunkhub.files import PathLike
from trunkhub.hardware import Device
from trunkhub_eval.findings import classification
from trunkhub_eval.heads import UNKNOWN, require_head
from trunkhub_eval.metrics.accuracy import predict
from trunkhub_eval.metrics.intervals import proportion
from trunkhub_eval.splits import Split
from trunkhub_eval.trial import Data, Model, Trial


def classify(
    model: Model,
    data: Data,
    *,
    split: Split = "test",
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Score a model's own head: top-1, top-5, each class's accuracy and calibration error.

    Classes are matched by name, and for an ImageNet model by WordNet id. If `data` has only some
    of the model's classes, `top1_restricted` is the accuracy when choosing among those alone.
    """
    trial = Trial(
        model,
        data,
        split=split,
        device=device,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        out=out,
    )
    classes = trial.dataset.classes
    matched = require_head(trial.extractor, classes, "classify")
    if strangers := [c for c in np.unique(trial.scored.labels) if matched.outputs[c] == UNKNOWN]:
        raise InputError(
            f"{trial.extractor.name} has no output for {len(strangers)} of the classes of "
            f"{trial.dataset.name}, such as {classes[strangers[0]]!r} (its own are named like "
            f"{matched.names[0]!r}); leave them out with ::classes=, or use the linear protocol"
        )
    scored = trial.features(trial.scored)
    targets = matched.outputs[scored.labels]
    predictions = predict((logits, targets[part]) for part, logits in matched.logits(scored.values))
    findings = classification(predictions, scored.images, matched.names)
    if len(among := np.setdiff1d(matched.outputs, UNKNOWN)) < len(matched.names):
        choices = [logits[:, among].argmax(axis=1) for _, logits in matched.logits(scored.values)]
        findings.metrics["top1_restricted"] = proportion(among[np.concatenate(choices)] == targets)
    return trial.finish("classify", {}, findings, **{split: scored.images})
