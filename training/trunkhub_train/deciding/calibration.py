"""`calibrate`: choosing a fitted model's operating point, without any training."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Unpack

import numpy as np
from pydantic import BaseModel, ConfigDict

from trunkhub import InputError, open_data, write_card
from trunkhub.core.console import log, muted
from trunkhub.core.errors import as_option, suggest
from trunkhub.core.files import PathLike
from trunkhub.core.keywords import with_defaults
from trunkhub.core.text import printable
from trunkhub.formats.decision import DecisionRule
from trunkhub.formats.held_out import HeldOut
from trunkhub_eval.metrics.intervals import proportion
from trunkhub_train.deciding.fitted import Fitted, open_fitted
from trunkhub_train.deciding.rules import cheapest_threshold, recall_threshold, sure_threshold
from trunkhub_train.deciding.storing import store_rule
from trunkhub_train.fitting.page import write_page
from trunkhub_train.options import CalibrateOptions


class Calibration(BaseModel):
    """The rule that `calibrate` stored, and what it does. Printing gives a summary."""

    model_config = ConfigDict(frozen=True)

    rule: DecisionRule | None
    """None after `reset`."""
    test: dict[str, float]
    """On the test split. For a precision: the percentages `answered` and `right`. For an alarm:
    `defects`, `missed`, `normal` and `false_alarms`, and with a cost `cost`, `cost_without_rule`,
    `cost_rejecting_all` and `cost_accepting_all`."""
    summary: tuple[str, ...]
    """The same in sentences."""

    def __str__(self) -> str:
        return "\n".join(map(printable, self.summary))


def calibrate(model: PathLike, **options: Unpack[CalibrateOptions]) -> Calibration:
    """Store a decision rule with a model, which `predict`, exports and the service then follow.

    The rule is chosen on the training images that validation held out, and then scored on the
    test split. It takes the place of any earlier rule.

    Args:
        model: A run folder or a model folder that `fit` wrote.
        **options: One goal: a `precision`, a `miss_cost`, a `recall`, or `reset`.

    Returns:
        The rule, and what it does on the test split.
    """
    options = with_defaults(CalibrateOptions, options)
    _check_goal(options)
    fitted = open_fitted(model)
    validation = fitted.held_out.of_role("validation")
    test = fitted.held_out.of_role("test")
    if options["reset"]:
        result = Calibration(rule=None, test={}, summary=("The most probable class is answered.",))
    elif options["precision"] is not None:
        rule = _precision_rule(validation, options["precision"], options["confidence"])
        result = _precision_outcome(rule, validation, test)
    else:
        rule = _alarm_rule(validation, fitted.classes, options)
        result = _alarm_outcome(rule, test, options["miss_cost"])

    with fitted.run.claimed() if fitted.run else nullcontext():
        store_rule(fitted.folder, result.rule)
        with muted():
            write_card(fitted.folder)
        _refresh_report(fitted)
    log.info(
        "Stored in %s and its exports. Make any export that lies elsewhere again", fitted.folder
    )
    return result


def _check_goal(options: CalibrateOptions) -> None:
    wants_alarm = options["miss_cost"] is not None or options["recall"] is not None
    if [options["precision"] is not None, wants_alarm, options["reset"]].count(True) != 1:
        raise InputError(
            f"calibrate takes one goal: {as_option('precision')}, {as_option('miss_cost')}, "
            f"{as_option('recall')} or {as_option('reset', True)}"
        )
    if [bool(options["find"]), bool(options["normal"])].count(True) != wants_alarm:
        raise InputError(
            f"{as_option('miss_cost')} and {as_option('recall')} need either the classes to "
            f"{as_option('find')}, or the {as_option('normal')} ones; "
            "no other goal takes those"
        )
    shares = {name: options[name] for name in ("precision", "recall", "confidence")}
    for name, share in shares.items():
        if share is not None and not 0 < share < 1:
            raise InputError(
                f"{as_option(name)} lies between 0 and 1, such as 0.95, and is not {share:g}"
            )
    cost = options["miss_cost"]
    if cost is not None and not 0 < cost < math.inf:
        raise InputError(
            f"{as_option('miss_cost')} is a number of false alarms above 0, not {cost:g}"
        )


def _precision_rule(validation: HeldOut, precision: float, confidence: float) -> DecisionRule:
    # The bound needs independent answers, so each object gives one: that of its lowest hash.
    order = np.argsort(validation.digests)
    rows = order[np.unique(validation.objects[order], return_index=True)[1]]
    probabilities = validation.probabilities[rows]
    is_right = probabilities.argmax(axis=1) == validation.labels[rows]
    return DecisionRule(
        goal=f"answer only where it is right {100 * precision:g}% of the time",
        sure_from=sure_threshold(probabilities.max(axis=1), is_right, precision, confidence),
    )


def _precision_outcome(rule: DecisionRule, validation: HeldOut, test: HeldOut) -> Calibration:
    share = 100 * np.mean(validation.probabilities.max(axis=1) >= rule.sure_from)
    summary = [
        f"The rule is to {rule.goal}: from a probability of {rule.sure_from:.1%}.",
        f"That answers {share:.0f}% of the validation images, and leaves the rest as unsure.",
    ]
    is_answered = test.probabilities.max(axis=1, initial=0) >= rule.sure_from
    figures = {"answered": 100 * float(is_answered.mean())} if len(test) else {}
    if is_answered.any():
        answered = test.where(is_answered)
        right = proportion(
            rule.answers(answered.probabilities) == answered.labels, answered.objects
        )
        figures["right"] = right.value
        summary.append(
            f"On the test split it answers {len(answered)} of {len(test)} images "
            f"({figures['answered']:.0f}%), and {right.value:.1f}% of those are right "
            f"({right.low:.1f} to {right.high:.1f})."
        )
    elif len(test):
        summary.append(f"On the test split it answers none of the {len(test)} images.")
    return Calibration(rule=rule, test=figures, summary=tuple(summary))


def _alarm_rule(
    validation: HeldOut, classes: tuple[str, ...], options: CalibrateOptions
) -> DecisionRule:
    named = _class_names(options["find"] or options["normal"] or (), classes)
    is_alarm_class = np.isin(classes, named, invert=not options["find"])
    if is_alarm_class.all() or not is_alarm_class.any():
        raise InputError("that names every class, so an alarm would tell nothing; name fewer")
    alarms = validation.probabilities[:, is_alarm_class].sum(axis=1, dtype=np.float64).clip(max=1)
    is_defect = is_alarm_class[validation.labels]
    if is_defect.all() or not is_defect.any():
        raise InputError(
            "validation held out no image on one side of that alarm; give each class photos of "
            "at least two objects, and fit again"
        )

    sought = " or ".join(named) if options["find"] else f"anything but {' or '.join(named)}"
    if options["recall"] is not None:
        objects = len(np.unique(validation.objects[is_defect]))
        threshold = recall_threshold(alarms[is_defect], objects, options["recall"])
        goal = f"find {100 * options['recall']:g}% of the images that show {sought}"
    else:
        assert options["miss_cost"] is not None
        threshold = cheapest_threshold(alarms, is_defect, options["miss_cost"])
        goal = f"find {sought}, where a miss costs {options['miss_cost']:g} false alarms"
    places = tuple(np.flatnonzero(is_alarm_class).tolist())
    return DecisionRule(goal=goal, alarm_classes=places, alarm_from=threshold)


def _class_names(given: str | Sequence[str], classes: tuple[str, ...]) -> list[str]:
    names = [given] if isinstance(given, str) else list(dict.fromkeys(given))
    for name in names:
        if name not in classes:
            raise InputError(f"the model has no class {name!r}; {suggest(name, classes)}")
    return names


def _alarm_outcome(rule: DecisionRule, test: HeldOut, miss_cost: float | None) -> Calibration:
    summary = [f"The rule is to {rule.goal}: from a probability of {rule.alarm_from:.1%}."]
    if not len(test):
        return Calibration(rule=rule, test={}, summary=(*summary, "There is no test split."))
    is_defect = np.isin(test.labels, rule.alarm_classes)

    def errors(answers: np.ndarray) -> tuple[int, int]:
        raised = np.isin(answers, rule.alarm_classes)
        return int(np.sum(is_defect & ~raised)), int(np.sum(~is_defect & raised))

    missed, false_alarms = errors(rule.answers(test.probabilities))
    defects = int(is_defect.sum())
    normal = len(test) - defects
    figures: dict[str, float] = {"defects": defects, "missed": missed}
    figures |= {"normal": normal, "false_alarms": false_alarms}
    rules = {
        "": ("With this rule", missed, false_alarms),
        "_without_rule": ("The most probable class", *errors(test.probabilities.argmax(axis=1))),
        "_rejecting_all": ("An alarm for every image", 0, normal),
        "_accepting_all": ("No alarm at all", defects, 0),
    }
    summary.append(f"On the test split, with {defects} such images and {normal} others:")
    for suffix, (name, misses, alarms) in rules.items():
        line = f"  {name:<26}{misses:>5} missed{alarms:>7} false alarms"
        if miss_cost is not None:
            figures[f"cost{suffix}"] = miss_cost * misses + alarms
            line += f"    cost {figures[f'cost{suffix}']:g}"
        summary.append(line)
    if miss_cost is not None:
        trivial = min(figures["cost_rejecting_all"], figures["cost_accepting_all"])
        if figures["cost"] >= trivial:
            summary.append("At this cost the model is no better than using no model at all.")
    return Calibration(rule=rule, test=figures, summary=tuple(summary))


def _refresh_report(fitted: Fitted) -> None:
    run = fitted.run
    if run is None or run.record.data is None:
        return
    try:
        with muted():
            data = open_data(run.record.data)
    except InputError as error:
        log.info("The report still shows the earlier rule, as its photos are gone: %s", error)
        return
    write_page(run.result.report, run.result, fitted.folder, data)
