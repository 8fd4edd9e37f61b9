"""`train`: from a recipe and labelled images to a model folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, overload

import torch

from trunkhub.core.console import log, logs_shown, muted
from trunkhub.core.distributed import (
    DistributedContext,
    init_distributed,
    is_main_process,
    launched_ranks,
)
from trunkhub.core.errors import InputError, TrunkhubError, as_option
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import check_process_count, training_state
from trunkhub.core.launch import launch
from trunkhub.data.dataset import Dataset
from trunkhub.data.looks import warn_about_cropping
from trunkhub.data.resolver import open_data
from trunkhub_train.engine.dry_run import DryRunEstimate, estimate_run
from trunkhub_train.engine.final_model import save_final_model
from trunkhub_train.engine.loop import Loop
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.files import bundled_origin
from trunkhub_train.recipes.loading import Overrides, load_recipe, validate
from trunkhub_train.recipes.plan import Plan, make_plan
from trunkhub_train.recipes.schema import FORMAT, Recipe
from trunkhub_train.runs.earlier_releases import with_stored_splits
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
    lacks_folder = not dry_run if out is None else not os.fspath(out).strip()
    if lacks_folder:
        raise InputError(f"training needs a run folder; name one with {as_option('out')}")
    run = None if out is None else RunFolder(Path(out).expanduser())

    with muted(not is_main_process()):
        loaded = load_recipe(recipe, overrides)
        check_trackers(loaded)
        check_process_count(loaded.device, nproc)
        ranks = launched_ranks() or nproc
        plan = make_plan(loaded, open_data(data), ranks)
        if not isinstance(recipe, Recipe):
            plan = replace(plan, origin=bundled_origin(recipe, FORMAT))
        if not dry_run:
            _ = plan.record  # Every rank hashes the images now, so that none times out waiting.
        if run is not None:
            plan = with_stored_splits(plan, loaded, run, ranks)
    if run is not None and is_main_process():
        run.check(plan)

    if nproc == 1:
        estimate = _run_rank(plan, run, dry_run)
    else:
        estimate = launch(
            _run_launched_rank,
            nproc,
            recipe=plan.recipe.model_dump(mode="json"),
            origin=plan.origin,
            data=plan.data.spec,
            out=None if run is None else str(run.path),
            dry_run=dry_run,
        )
    if run is not None and estimate is None:
        return run.model
    return DryRunEstimate(**estimate)


def _run_launched_rank(
    recipe: dict[str, Any], origin: str | None, data: str, out: str | None, dry_run: bool
) -> Any:
    """Rebuild the plan from the plain values that a new process can be given."""
    with muted():  # The launcher has logged all this already.
        plan = make_plan(validate(recipe), open_data(data), launched_ranks() or 1)
    run = None if out is None else RunFolder(Path(out))
    return _run_rank(replace(plan, origin=origin), run, dry_run)


def _run_rank(plan: Plan, run: RunFolder | None, dry_run: bool) -> Any:
    """Do one process's part. A dry run returns the fields of its estimate, and training None."""
    with (
        muted(not is_main_process()),
        init_distributed(plan.recipe.device) as dist,
        training_state(dist.device),
        _explaining_out_of_memory(),
    ):
        if dry_run or run is None:
            return asdict(estimate_run(Trainer(plan, dist)))
        _train_and_save(plan, run, dist)
    return None


def _train_and_save(plan: Plan, run: RunFolder, dist: DistributedContext) -> None:
    if dist.on_rank_zero(lambda: run.finished):
        log.info("This run is already finished")
        return

    precision = None
    if plan.recipe.precision == "auto" and dist.device.type == "cpu":
        precision = dist.on_rank_zero(run.cpu_precision)
    trainer = Trainer(plan, dist, precision)
    reduced_precision = trainer.encoder.autocast is not None
    try:
        dist.on_rank_zero(lambda: run.claim(plan, reduced_precision=reduced_precision))
        if dist.on_rank_zero(lambda: run.finished):  # Another process held the folder, and is done.
            return
        _announce(trainer)
        final = Loop(trainer, run).run()
        dist.on_rank_zero(lambda: save_final_model(final, trainer, run))
    finally:
        run.unlock()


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
    plan = trainer.plan
    dist = trainer.dist
    warn_about_cropping(plan.train, trainer.backbone.preprocessing)

    method = plan.recipe.method.name
    if plan.recipe.cdl.name != "none":
        method += f" + CDL_{plan.recipe.cdl.name}"
    images = f"{len(plan.train)} images of {len(plan.data.classes)} classes"
    if plan.validation is not None:
        images += f", {len(plan.validation)} more to validate"
    precision = str(trainer.encoder.autocast or torch.float32).removeprefix("torch.")
    log.info(
        f"Training {trainer.backbone.config['architecture']} with {method} on {images}: "
        f"{plan.epochs} epochs of {plan.steps_per_epoch} steps, batch {plan.batch_size}, "
        f"on {dist.world_size} x {dist.device.type} in {precision}"
    )
