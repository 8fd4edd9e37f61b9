"""The accuracy of a model's own classifier."""

import numpy as np

from trunkhub import Dataset, InputError, Result, open_data
from trunkhub.files import PathLike
from trunkhub.formats.model_folder import RECIPE
from trunkhub.hardware import Device
from trunkhub_eval.findings import classification
from trunkhub_eval.heads import UNKNOWN, imagenet_classes, require_head
from trunkhub_eval.metrics.accuracy import predict
from trunkhub_eval.metrics.intervals import proportion
from trunkhub_eval.splits import Split
from trunkhub_eval.trial import Data, Model, Trial
from trunkhub_export import Extractor, load_extractor


def classify(
    model: Model,
    data: Data,
    *,
    split: Split | None = None,
    device: Device = "auto",
    batch_size: int = 64,
    skip_unreadable: bool = False,
    out: PathLike | None = None,
) -> Result:
    """Score a model's own head: top-1, top-5, each class's accuracy and calibration error.

    Classes are matched by name, and for an ImageNet model by WordNet id. If `data` has only some
    of the model's classes, `top1_restricted` is the accuracy when choosing among those alone.
    The default `split` is `test`, but an ImageNet model scores all of a source that has no splits.
    """
    if split is None:
        data, model = open_data(data), load_extractor(model, device=device)
        split = "all" if _is_imagenet_model(model) and _lacks_splits(data) else "test"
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


def _is_imagenet_model(model: Extractor) -> bool:
    """A model with a recipe was trained here, perhaps on the very images that it is shown."""
    if model.head is None or (model.folder and (model.folder / RECIPE).exists()):
        return False
    return len(imagenet_classes(model.head) or ()) >= 1000


def _lacks_splits(data: Dataset) -> bool:
    drawn = any("held out as the test split" in note for note in data.notes)
    return drawn or "test" not in data.splits
