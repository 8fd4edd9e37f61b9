"""`train`: from a recipe and labelled images to a model folder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, overload

import torch

from trunkhub.core.console import log, logs_shown, muted
from trunkhub.core.distributed import init_distributed, is_main_process, launched_ranks
from trunkhub.core.errors import InputError, TrunkhubError, as_option
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import check_process_count, training_state
from trunkhub.core.launch import launch
from trunkhub.data.dataset import Dataset
from trunkhub.data.looks import warn_of_losses
from trunkhub.data.resolver import open_data
from trunkhub_train.engine.dry_run import DryRunEstimate, estimate
from trunkhub_train.engine.loop import Loop
from trunkhub_train.engine.plan import Plan, make_plan
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.files import bundled_origin
from trunkhub_train.recipes.loading import (
    EDITIONS,
    Overrides,
    load_edition,
    load_recipe,
    validate,
)
from trunkhub_train.recipes.schema import FORMAT, Recipe
from trunkhub_train.runs.folder import RunFolder
from trunkhub_train.runs.trackers import check_trackers


@overload
def train(
    recipe: PathLike | Recipe,
    overrides: Overrides = (),
    *,
    data: PathLike | Dataset,
    out: PathLike,
    nproc: int = 1,
    dry_run: Literal[False] = False,
) -> Path: ...


@overload
def train(
    recipe: PathLike | Recipe,
    overrides: Overrides = (),
    *,
    data: PathLike | Dataset,
    out: PathLike | None = None,
    nproc: int = 1,
    dry_run: Literal[True],
) -> DryRunEstimate: ...


@logs_shown()
def train(
    recipe: PathLike | Recipe,
    overrides: Overrides = (),
    *,
    data: PathLike | Dataset,
    out: PathLike | None = None,
    nproc: int = 1,
    dry_run: bool = False,
) -> Path | DryRunEstimate:
    """Train a backbone, or resume the same run.

    Args:
        recipe: A bundled recipe's name or a YAML file.
        overrides: `KEY=VALUE` strings, or a mapping, laid over the recipe.
        data: Labelled images. Their test split is never read.
        out: The run folder: new, empty, or left by the same call.
        nproc: Processes to start on this machine, one for each GPU. Under torchrun leave it at 1.
        dry_run: Check everything, time a few steps, and write nothing.

    Returns:
        The model folder, or after a dry run the estimate.
    """
    if nproc < 1 or (nproc > 1 and launched_ranks()):
        raise InputError(f"nproc must be at least 1, and 1 under torchrun, not {nproc}")
    if not (dry_run if out is None else os.fspath(out).strip()):
        raise InputError(f"training needs a run folder; name one with {as_option('out')}")
    run = None if out is None else RunFolder(Path(out).expanduser())
    with muted(not is_main_process()):
        overrides = overrides if isinstance(overrides, str | Mapping) else list(overrides)
        loaded = load_recipe(recipe, overrides)
        origin = None if isinstance(recipe, Recipe) else bundled_origin(recipe, FORMAT)
        check_trackers(loaded)
        check_process_count(loaded.device, nproc)
        plan = make_plan(loaded, open_data(data), launched_ranks() or nproc)
        plan = replace(plan, origin=origin)
        if not dry_run:
            _ = plan.record  # on every rank, so that none times out while one hashes the images
        if run is not None and run.has_begun and not run.began_with(plan):
            plan = _with_stored_splits(plan, loaded, run, launched_ranks() or nproc)
        if run is not None and run.has_begun and not run.began_with(plan):
            plan = _earlier_plan(recipe, overrides, plan, run, launched_ranks() or nproc)
    if run is not None and is_main_process():
        run.check(plan)
    if nproc == 1:
        found = _run(plan, run, dry_run)
    else:
        options = plan.recipe.model_dump(mode="json")
        folder = run and str(run.path)
        spec = plan.data.spec
        found = launch(
            _rank, nproc, recipe=options, origin=origin, data=spec, out=folder, dry_run=dry_run
        )
    return run.model if run and found is None else DryRunEstimate(**found)


def _with_stored_splits(plan: Plan, recipe: Recipe, run: RunFolder, ranks: int) -> Plan:
    """A run that began before repeated shots were grouped keeps the splits that it began with."""
    with suppress(InputError), muted():
        ungrouped = make_plan(recipe, open_data(f"{plan.data.spec}::group=none"), ranks)
        if run.began_with(ungrouped):
            return replace(ungrouped, origin=plan.origin)
    return plan


def _earlier_plan(
    recipe: PathLike | Recipe, overrides: Overrides, plan: Plan, run: RunFolder, ranks: int
) -> Plan:
    """Return the plan that the same command gave when the run began, if its recipe has changed."""
    for edition in EDITIONS[1:]:
        with suppress(InputError):
            earlier = make_plan(load_edition(recipe, overrides, edition), plan.data, ranks)
            if run.began_with(earlier):
                log.info("The bundled recipe has changed since this run began, which keeps its own")
                return replace(earlier, origin=plan.origin)
    return plan


def _rank(
    recipe: dict[str, Any], origin: str | None, data: str, out: str | None, dry_run: bool
) -> Any:
    with muted():  # the launcher has said all this
        plan = make_plan(validate(recipe), open_data(data), launched_ranks() or 1)
    return _run(
        replace(plan, origin=origin), None if out is None else RunFolder(Path(out)), dry_run
    )


def _run(plan: Plan, run: RunFolder | None, dry_run: bool) -> Any:
    with (
        muted(not is_main_process()),
        init_distributed(plan.recipe.device) as dist,
        training_state(dist.device),
        _explaining_out_of_memory(),
    ):
        if dry_run or run is None:
            return asdict(estimate(Trainer(plan, dist)))
        if dist.on_rank_zero(lambda: run.finished):
            log.info("This run is already finished")
            return None
        is_open = plan.recipe.precision == "auto" and dist.device.type == "cpu"
        trainer = Trainer(plan, dist, dist.on_rank_zero(run.cpu_precision) if is_open else None)
        try:
            dist.on_rank_zero(
                lambda: run.claim(plan, reduced_precision=bool(trainer.encoder.autocast))
            )
            if not dist.on_rank_zero(lambda: run.finished):
                _announce(trainer)
                Loop(trainer, run).run()
        finally:
            run.release()
    return None


@contextmanager
def _explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TrunkhubError(
            "the device is out of memory; set or lower micro_batch_size, which keeps the whole "
            "batch's loss, and run the command again"
        ) from error


def _announce(trainer: Trainer) -> None:
    plan, dist, cdl = trainer.plan, trainer.dist, trainer.plan.recipe.cdl.name
    method = plan.recipe.method.name + ("" if cdl == "none" else f" + CDL_{cdl}")
    precision = str(trainer.encoder.autocast or torch.float32).removeprefix("torch.")
    warn_of_losses(plan.train, trainer.backbone.preprocessing)
    held = "" if plan.validation is None else f", {len(plan.validation)} more to validate"
    log.info(
        f"Training {trainer.backbone.config['architecture']} with {method} on "
        f"{len(plan.train)} images of {len(plan.data.classes)} classes{held}: {plan.epochs} epochs "
        f"of {plan.steps_per_epoch} steps, batch {plan.batch_size}, "
        f"on {dist.world_size} x {dist.device.type} in {precision}"
    )
