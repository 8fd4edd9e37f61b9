"""`compare`: whether a new model is worse than an old one, overall or on any class."""

from typing import Unpack

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.stats import binom

from trunkhub import ImageSet, InputError
from trunkhub.core.errors import as_option
from trunkhub.core.text import printable
from trunkhub.data.grouping.groups import object_numbers
from trunkhub.formats.decision import DecisionRule
from trunkhub_eval.evaluator import Data, Evaluator, Model
from trunkhub_eval.metrics.intervals import paired_difference
from trunkhub_eval.options import EvalOptions
from trunkhub_export.arrays import Ints, Mask
from trunkhub_export.running.classes import UNKNOWN, require_head

# The chance of a false alarm from all classes together. The overall interval has the same.
_FALSE_ALARM_RATE = 0.025
_LISTED = 20


class ClassChange(BaseModel):
    """A class whose recall fell, in percent."""

    name: str
    images: int
    old: float
    new: float
    beyond_noise: bool


class ChangedAnswer(BaseModel):
    """An image that the two models name differently."""

    path: str
    label: str
    old: str
    new: str


class Comparison(BaseModel):
    """Two models on the same held-out images. Printing gives a summary."""

    model_config = ConfigDict(frozen=True)

    regression: bool
    """Whether the new model is worse beyond noise, overall or on a class."""
    images: int
    """How many images neither model has trained on."""
    top1: tuple[float, float]
    """That of the old model, and of the new one."""
    gain: tuple[float, float, float]
    """The new model's lead in points, and the two ends of its 95% interval."""
    worse_classes: tuple[ClassChange, ...]
    """The largest fall first."""
    changed: tuple[ChangedAnswer, ...]
    """Those that were right before come first."""

    def __str__(self) -> str:
        gain, low, high = self.gain
        if self.regression:
            verdict = "is worse beyond noise"
        elif low > 0:
            verdict = "is better"
        else:
            verdict = "is not shown to be better or worse"
        lines = [
            f"The new model {verdict}.",
            f"Top-1 on {self.images} images: {self.top1[0]:.1f} before, {self.top1[1]:.1f} now, "
            f"a change of {gain:+.1f} ({low:+.1f} to {high:+.1f}).",
        ]
        classes = [
            f"{each.name}: {each.old:.0f}% to {each.new:.0f}% of {each.images} images"
            + (", beyond noise" if each.beyond_noise else "")
            for each in self.worse_classes
        ]
        answers = [f"{a.path} ({a.label}): {a.old}, now {a.new}" for a in self.changed]
        for title, items in (("Classes that got worse", classes), ("Changed answers", answers)):
            lines += ["", f"{title}: {len(items) or 'none'}"]
            lines += [f"  {item}" for item in items[:_LISTED]]
            if len(items) > _LISTED:
                lines.append(f"  and {len(items) - _LISTED} more, which the JSON lists")
        return "\n".join(map(printable, lines))


def compare(old: Model, new: Model, data: Data, **options: Unpack[EvalOptions]) -> Comparison:
    """Set two classifiers' answers side by side, each under its own decision rule.

    Only images that are held out for both count. The new model has regressed if the paired
    interval of its gain lies below zero, or if a sign test over a class's objects says so.

    Args:
        old: The model in use: any MODEL with classes, or an extractor.
        new: The one that would replace it.
        data: Any labelled DATA.
        **options: The split, device and other `EvalOptions`.

    Returns:
        The classes that got worse, and the images whose answer changed.
    """
    if options.get("out") or options.get("predictions"):
        raise InputError(
            f"compare stores nothing, so it takes neither {as_option('out')} nor "
            f"{as_option('predictions')}"
        )
    evaluators = [
        Evaluator(model, data, uses_train=False, keeps_crop=True, **options) for model in (old, new)
    ]
    images = evaluators[1].scored
    images = images.subset(np.isin(images.rows, evaluators[0].scored.rows))
    if not len(images):
        raise InputError("no image is held out for both models; give a batch that neither has seen")
    images = evaluators[1].features(images).images  # without any that are skipped as unreadable
    old_names, old_right = _answers(evaluators[0], images)
    new_names, new_right = _answers(evaluators[1], images)

    objects = object_numbers(images)
    gain = paired_difference(old_right.astype(int), new_right.astype(int), objects=objects)
    worse = _worse_classes(old_right, new_right, images, objects)
    changed = np.flatnonzero(old_names != new_names)
    changed = changed[np.argsort(~old_right[changed], kind="stable")]
    return Comparison(
        regression=gain.high < 0 or any(each.beyond_noise for each in worse),
        images=len(images),
        top1=(100 * float(old_right.mean()), 100 * float(new_right.mean())),
        gain=gain,
        worse_classes=tuple(worse),
        changed=tuple(
            ChangedAnswer(
                path=images.path(row),
                label=images.classes[images.labels[row]],
                old=old_names[row],
                new=new_names[row],
            )
            for row in changed.tolist()
        ),
    )


def _answers(evaluator: Evaluator, images: ImageSet) -> tuple[np.ndarray, Mask]:
    """Return the name that the model gives each image, and whether it is right."""
    dataset = evaluator.dataset
    matched = require_head(evaluator.extractor, dataset.classes, "compare", dataset.listed_classes)
    if (matched.outputs == UNKNOWN).all():
        raise InputError(f"{evaluator.extractor.name} has none of the classes of {dataset.name}")
    rule = matched.head.decision or DecisionRule(goal="")
    outputs = rule.answers(matched.head.probabilities(evaluator.features(images).values))
    return np.array(matched.names)[outputs], outputs == matched.outputs[images.labels]


def _worse_classes(
    old_right: Mask, new_right: Mask, images: ImageSet, objects: Ints
) -> list[ClassChange]:
    """Return the classes with fewer right answers, each with a sign test over its objects."""
    labels = np.unique(images.labels)
    changes = []
    for label in labels:
        rows = images.labels == label
        gains = np.bincount(objects[rows], new_right[rows].astype(int) - old_right[rows])
        if gains.sum() < 0:
            # If the models were equal, each object that changed would gain or lose like a coin.
            # The risk is shared among the classes, as in Bonferroni's correction.
            p_value = binom.cdf(np.sum(gains > 0), np.count_nonzero(gains), 0.5)
            change = ClassChange(
                name=images.classes[label],
                images=int(rows.sum()),
                old=100 * float(old_right[rows].mean()),
                new=100 * float(new_right[rows].mean()),
                beyond_noise=bool(p_value <= _FALSE_ALARM_RATE / len(labels)),
            )
            changes.append(change)
    return sorted(changes, key=lambda each: each.new - each.old)
