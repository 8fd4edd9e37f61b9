"""Finding the best candidate: first on frozen backbones, and then by fine-tuning if time allows."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trunkhub.core.console import log
from trunkhub.core.errors import as_option
from trunkhub_train.fitting import budget as budgeting
from trunkhub_train.fitting.activations import FrozenPass
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.budget import BATCH_SIZE, Budget, Timings, TrainingSet
from trunkhub_train.fitting.embeddings import Embedder
from trunkhub_train.fitting.folder import FitFolder
from trunkhub_train.fitting.folds import Validation
from trunkhub_train.fitting.scoring import (
    Candidate,
    HeldOutOutputs,
    choose_candidate,
    held_out_outputs,
    score_backbones,
    score_routes,
)
from trunkhub_train.fitting.selection import choose_to_beat, choose_tuned, is_level, merit
from trunkhub_train.fitting.splitting import Split
from trunkhub_train.fitting.symmetry import find_symmetry
from trunkhub_train.fitting.tuner import Tuner
from trunkhub_train.fitting.verdict import outcome_of_trial, verdict_on_trial
from trunkhub_train.fitting.views import DESCRIPTIONS

_BLOCKS_SHARE = 0.4  # of a step's time, one pass through the trained blocks takes about this much


@dataclass(frozen=True)
class Choice:
    """The best candidate so far, and what validation saw of it."""

    winner: Candidate
    pretrained: Candidate
    """The best backbone as it is, which the winner is measured against."""
    table: list[Candidate]
    """All that were compared, on the same folds."""
    outputs: HeldOutOutputs
    frozen_winner: Candidate
    """The best candidate without fine-tuning, which every fold has scored."""
    frozen_outputs: HeldOutOutputs
    embedders: Mapping[Backbone, Embedder]
    validation_seconds: float
    """What scoring one backbone on one fold took."""
    advice: str = ""
    """What more time would probably buy."""


def search_frozen(passes: Mapping[Backbone, FrozenPass], validation: Validation) -> Choice:
    began = time.monotonic()
    embedders = {
        backbone: Embedder(frozen.activations, validation, backbone.heads)
        for backbone, frozen in passes.items()
    }
    folds = validation.image_folds()
    table = score_backbones(embedders, validation, [*folds, *validation.class_folds()])
    winner = choose_candidate(table, validation.favour)
    if validation.favour == "new" and table[0].scores.new is None:
        log.warning("It takes six classes to measure new ones, so the model stays frozen")
    outputs = held_out_outputs(winner, validation, folds)
    seconds_a_fold = (time.monotonic() - began) / max(1, len(folds) * len(passes))
    return Choice(
        winner=winner,
        pretrained=table[0],
        table=table,
        outputs=outputs,
        frozen_winner=winner,
        frozen_outputs=outputs,
        embedders=embedders,
        validation_seconds=seconds_a_fold,
    )


def fine_tune(
    choice: Choice,
    frozen: FrozenPass,
    split: Split,
    validation: Validation,
    run: FitFolder,
    deadline: float,
) -> Choice:
    """Try fine-tuning on one fold, and go on with all images if it clearly leads the frozen blocks.

    A trial that only beats the pretrained backbone trains longer on its fold, and is judged again.
    """
    tuner = Tuner(choice.winner.backbone, split.images, frozen, validation.labels, validation.seed)
    count = len(validation.train)
    data = TrainingSet(count, view_bytes=count * tuner.view_bytes)

    def adopt(budget: Budget, timings: Timings) -> None:
        advice = budgeting.advice_on(budget, timings, data)
        run.update(budget=budget, advice=advice)

    budget = run.record.budget
    timings = None  # a resumed run keeps its budget
    if budget is None:
        timings = _measure(tuner, choice, split, validation)
        seconds_left = deadline - time.monotonic()
        budget = budgeting.plan_budget(timings, data, seconds_left)
        if budget is None:
            advice = _too_little_time(timings, data, seconds_left)
            log.warning("%s", advice)
            return replace(choice, advice=advice)
        adopt(budget, timings)
        minutes = math.ceil(budgeting.seconds_of(budget, timings) / 60)
        epochs = budgeting.epochs_of(budget, count)
        log.info("Fine-tuning for %d epochs: up to %d min more", epochs, minutes)

    fold = validation.trial_fold()
    earlier = score_backbones(choice.embedders, validation, [fold])
    pretrained = earlier[0].scores
    to_beat = _frozen_to_beat(earlier, choice.winner, validation)

    def compete() -> tuple[Candidate, list[Candidate]]:
        """Return the candidate that the fold chooses, and all that the tuned backbone gives."""
        embedder = tuner.embedder(validation.visible, validation)
        rivals = score_routes(tuner.backbone, embedder, validation, [fold])
        scores = [each.scores for each in rivals]
        place = choose_tuned(scores, to_beat.scores, validation.favour, pretrained)
        return to_beat if place is None else rivals[place], rivals

    def best_of(rivals: list[Candidate]) -> Candidate:
        return max(rivals, key=lambda each: merit(each.scores, validation.favour))

    def explain(tuned: Candidate) -> str:
        verdict = verdict_on_trial(tuned.scores, to_beat.scores, validation.favour, pretrained)
        outcome = outcome_of_trial(tuned.scores, to_beat.scores)
        return f"{verdict} Its rival was {to_beat.name}. {outcome}"

    lr_factor = budgeting.lr_factor(budget)
    train = partial(tuner.train, batch_size=budget.batch_size, lr_factor=lr_factor)
    if budget.views > 1:
        symmetry = find_symmetry(choice.winner, split.images, validation)
        log.info("%s", DESCRIPTIONS[symmetry])
        tuner.add_views(validation.train, budget.views, symmetry)
    began = time.monotonic()
    train(fold.fitted, budget.trial_steps, run.training / "trial.pt")
    trial_seconds = time.monotonic() - began
    winner, rivals = compete()
    first_scores = best_of(rivals).scores

    if timings is not None:
        timings = budgeting.at_trials_speed(budget, timings, trial_seconds)
        budget = budgeting.after_trial(budget, timings, data, deadline - time.monotonic())
        adopt(budget, timings)
        epochs = budgeting.epochs_of(budget, count)
        log.info("At the trial's speed, there is time for %d epochs in all", epochs)
    advice = run.record.advice
    steps_left = budget.final_steps
    has_learnt = merit(rivals[0].scores, validation.favour) > merit(pretrained, validation.favour)
    if winner is to_beat and has_learnt:
        log.info("Fine-tuning gains, but has not passed yet, so its trial gets the remaining time")
        train(fold.fitted, steps_left, run.training / "longer.pt")
        steps_left = 0
        winner, rivals = compete()
    if winner is to_beat:
        log.info("Fine-tuning did not clearly help in validation, so the backbone stays frozen")
        best_rival = best_of(rivals)
        if steps_left:
            advice = "The remaining time was not used, as the blocks had gained nothing."
        elif is_level(first_scores, best_rival.scores, validation.favour):
            advice = "More time is unlikely to help, as the trial's second part gained too little."
        return replace(choice, advice=f"{explain(best_rival)} {advice}")

    outputs = held_out_outputs(winner, validation, [fold])
    if steps_left:
        log.info("Fine-tuning has passed its trial, so it goes on with all training images")
        train(validation.train, steps_left, run.training / "final.pt")
    final = replace(winner, embedder=tuner.embedder(np.arange(len(split.images)), validation))
    if final.route not in final.embedder.routes(with_supdcl=True):  # its tokens have changed
        final = replace(final, route=rivals[0].route)
    table = [*earlier, *(final if each is winner else each for each in rivals)]
    basis = "The validation scores are from the one fold that fine-tuning can afford."
    advice = f"{basis} {explain(winner)} {advice}"
    return replace(choice, winner=final, table=table, outputs=outputs, advice=advice)


def _frozen_to_beat(table: list[Candidate], winner: Candidate, validation: Validation) -> Candidate:
    """Return the best frozen candidate on the winner's backbone, by one fold's `table`."""
    family = [each for each in table if each.backbone is winner.backbone]
    incumbent = [each.name for each in family].index(winner.name)
    scores = [each.scores for each in family]
    return family[choose_to_beat(scores, incumbent, validation.favour, table[0].scores)]


def _measure(tuner: Tuner, choice: Choice, split: Split, validation: Validation) -> Timings:
    step = tuner.seconds_per_step(validation.train, BATCH_SIZE)
    one_pass = _BLOCKS_SHARE * step * len(split.images) / BATCH_SIZE
    frozen_share = tuner.backbone.defaults.freeze if tuner.backbone.is_cut else 0
    one_view = frozen_share * len(validation.train) * tuner.backbone.seconds_per_image(split.images)
    scoring = one_pass + choice.validation_seconds
    return Timings(step=step, view=one_view, scoring=scoring)


def _too_little_time(timings: Timings, data: TrainingSet, seconds_left: float) -> str:
    def minutes_more(wanted: Budget) -> int:
        return math.ceil((budgeting.seconds_of(wanted, timings) - seconds_left) / 60)

    least = minutes_more(budgeting.least_budget(data))
    full = minutes_more(budgeting.full_budget(data))
    return (
        f"{as_option('time')} is too small to fine-tune, which may help here; raise it by at least "
        f"{least} min, or by {full} min for the full training."
    )
