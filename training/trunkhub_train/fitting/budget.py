"""Sizing the fine-tuning to the time that is left, as pure functions of measured speeds."""

import math
from dataclasses import dataclass, replace

from trunkhub.formats.results import Record
from trunkhub_train.fitting.selection import Scores
from trunkhub_train.options import Favour

BATCH_SIZE = 8
"""A CPU has time for only a few thousand images, which teach more in many small steps."""

CLOSING_SECONDS = 60
"""What the export and the report take after the last training step."""

_FEWEST_EPOCHS = 2
_FULL_EPOCHS = 30
_FULL_STEPS = 1600  # for a set so small that those epochs make fewer
_EPOCHS_A_VIEW = 6
_MOST_VIEWS = 4
_MOST_VIEW_BYTES = 4 * 2**30
_TRIAL_SHARE = 0.4
_MOST_LR_FACTOR = 2  # which validated best in short trainings, for DINOv2-S and ResNet-18 alike
# The blocks forget other classes as the learning rate times the number of steps grows. So this
# counts steps at a recipe's rate, and twice as many get half of that rate. Trials of DINOv2-S
# raised the mAP of new classes at 100 to 160 such steps, left it level at 300, and lost 17 points
# at 2,400. On sets of two to six classes, 240 learnt those classes as well as 1,200 did.
# The limit is for the trial and the rest of the training together.
_STEPS_THAT_KEEP_NEW_CLASSES = 240


@dataclass(frozen=True)
class TrainingSet:
    images: int
    view_bytes: int
    """The size of one cached view of all its images."""


@dataclass(frozen=True)
class Timings:
    """What the parts of fine-tuning cost on this machine, in seconds."""

    step: float
    view: float
    """Taking one augmented view of every training image through the frozen blocks."""
    scoring: float
    """Taking every image through the trained blocks, and validating the candidates on them.

    It is done after the trial, and after the rest of the training.
    """


class Budget(Record):
    trial_steps: int
    """On one fold's training images."""
    final_steps: int
    """Going on from the trial: on all training images if it has won, and else on its fold."""
    views: int
    """Of each training image. The first is not augmented, and is cached already."""
    batch_size: int = 32
    """The default is that of a stored run which names none."""


def plan_budget(timings: Timings, data: TrainingSet, seconds: float) -> Budget | None:
    """Return the longest useful training that ends within `seconds`, or None if none does."""
    for steps in range(_full_steps(data.images), _fewest_steps(data.images) - 1, -1):
        budget = _budget_of(steps, data)
        if seconds_of(budget, timings) <= seconds:
            return budget
    return None


def after_trial(budget: Budget, timings: Timings, data: TrainingSet, seconds: float) -> Budget:
    """Size the rest of the training anew, at the trial's speed, to the `seconds` that are left."""
    for_training = seconds - timings.scoring - CLOSING_SECONDS
    affordable = math.floor(for_training / timings.step)
    most = _full_steps(data.images) - budget.trial_steps
    fewest = least_budget(data).final_steps
    return budget.model_copy(update={"final_steps": min(most, max(fewest, affordable))})


def at_trials_speed(budget: Budget, timings: Timings, trial_seconds: float) -> Timings:
    return replace(timings, step=trial_seconds / budget.trial_steps)


def seconds_of(budget: Budget, timings: Timings) -> float:
    training = (budget.trial_steps + budget.final_steps) * timings.step
    return training + (budget.views - 1) * timings.view + 2 * timings.scoring + CLOSING_SECONDS


def lr_factor(budget: Budget) -> float:
    """Return the blocks' learning rate, as a multiple of a recipe's.

    A longer training gets a lower rate, to protect other classes. `final_steps` is not used,
    because it changes after the trial, and a resumed run must keep its rate.
    """
    planned_steps = budget.trial_steps / _TRIAL_SHARE
    return min(_MOST_LR_FACTOR, _STEPS_THAT_KEEP_NEW_CLASSES / planned_steps)


def least_budget(data: TrainingSet) -> Budget:
    return _budget_of(_fewest_steps(data.images), data)


def full_budget(data: TrainingSet) -> Budget:
    """Return the training after which more is not expected to help."""
    return _budget_of(_full_steps(data.images), data)


def epochs_of(budget: Budget, images: int) -> int:
    return round((budget.trial_steps + budget.final_steps) * budget.batch_size / images)


def advice_on(budget: Budget, timings: Timings, data: TrainingSet) -> str:
    """Say what more time would probably buy."""
    full = full_budget(data)
    epochs = epochs_of(budget, data.images)
    full_epochs = epochs_of(full, data.images)
    if epochs == full_epochs:
        return "More time would not help, as the training had its full length."
    minutes = math.ceil((seconds_of(full, timings) - seconds_of(budget, timings)) / 60)
    return (
        f"More time may help: there was room for {epochs} of {full_epochs} epochs, "
        f"and all of them take {minutes} min more."
    )


def reason_not_to_tune(pretrained: Scores, best: Scores, favour: Favour) -> str | None:
    """Return why fine-tuning is unlikely to help, or None if it is worth a trial.

    It helps new classes where the pretrained backbone finds the data hard, or where even a cheap
    route learns something that carries over to them. Elsewhere it mostly forgets.
    """
    if pretrained.known is None or best.known is None or best.top1 is None:
        return "there are too few objects to validate it on"
    if pretrained.new is None or best.new is None or favour == "known":
        if favour == "new":
            return "its effect on new classes cannot be measured"
        return "validation is above 99% without it" if min(best.known, best.top1) >= 99 else None
    if pretrained.known >= 75 and best.new - pretrained.new < 2:
        return "the pretrained backbone suits these classes, so it would mostly forget others"
    return None


def _budget_of(steps: int, data: TrainingSet) -> Budget:
    epochs = steps * BATCH_SIZE // data.images
    extra_views = min(epochs // _EPOCHS_A_VIEW, _MOST_VIEW_BYTES // max(1, data.view_bytes))
    trial_steps = math.ceil(_TRIAL_SHARE * steps)
    return Budget(
        trial_steps=trial_steps,
        final_steps=steps - trial_steps,
        views=min(1 + extra_views, _MOST_VIEWS),
        batch_size=BATCH_SIZE,
    )


def _fewest_steps(images: int) -> int:
    return max(80, _FEWEST_EPOCHS * images // BATCH_SIZE)


def _full_steps(images: int) -> int:
    return max(_FULL_STEPS, _FULL_EPOCHS * images // BATCH_SIZE)
