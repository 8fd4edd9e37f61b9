"""`train`: from a recipe and labelled images to a model folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, overload

import torch

from trunkhub.console import log, muted
from trunkhub.data.dataset import Dataset
from trunkhub.data.resolver import open_data
from trunkhub.errors import InputError
from trunkhub.files import PathLike
from trunkhub.launch import launch
from trunkhub_train.engine.dry_run import Estimate, estimate
from trunkhub_train.engine.loop import Loop
from trunkhub_train.engine.plan import Plan, make_plan
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.engine.world import World, check_gpus, join, launched_ranks
from trunkhub_train.recipes.loading import Overrides, load_recipe, validate
from trunkhub_train.recipes.schema import Recipe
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
) -> Estimate: ...


def train(
    recipe: PathLike | Recipe,
    overrides: Overrides = (),
    *,
    data: PathLike | Dataset,
    out: PathLike | None = None,
    nproc: int = 1,
    dry_run: bool = False,
) -> Path | Estimate:
    """Train a backbone, or resume the same run, and return its model folder.

    Args:
        recipe: A bundled recipe's name or a YAML file.
        overrides: `KEY=VALUE` strings, or a mapping, laid over the recipe.
        data: Labelled images. Their test split is never read.
        out: The run folder: new, empty, or left by the same call.
        nproc: Processes to start on this machine, one for each GPU. Under torchrun leave it at 1.
        dry_run: Check everything, time a few steps, write nothing and return an `Estimate`.
    """
    if nproc < 1 or (nproc > 1 and launched_ranks()):
        raise InputError(f"nproc must be at least 1, and 1 under torchrun, not {nproc}")
    if not (dry_run if out is None else os.fspath(out).strip()):
        raise InputError("training needs a run folder; name one with --out")
    run = None if out is None else RunFolder(Path(out).expanduser())
    with muted(_is_follower()):
        loaded = load_recipe(recipe, overrides)
        check_trackers(loaded)
        check_gpus(loaded.device, nproc)
        plan = make_plan(loaded, open_data(data), launched_ranks() or nproc)
    if run is not None and not _is_follower():
        run.check(plan)
    if nproc == 1:
        found = _run(plan, run, dry_run)
    else:
        options, folder = plan.recipe.model_dump(mode="json"), run and str(run.path)
        spec = plan.data.spec
        found = launch(_rank, nproc, recipe=options, data=spec, out=folder, dry_run=dry_run)
    return run.model if run and found is None else Estimate(**found)


def _rank(recipe: dict[str, Any], data: str, out: str | None, dry_run: bool) -> Any:
    with muted():  # the launcher has said all this
        plan = make_plan(validate(recipe), open_data(data), launched_ranks() or 1)
    return _run(plan, None if out is None else RunFolder(Path(out)), dry_run)


def _run(plan: Plan, run: RunFolder | None, dry_run: bool) -> Any:
    with muted(_is_follower()), join(plan.recipe.device) as world, _own_state(world):
        if dry_run or run is None:
            return asdict(estimate(Trainer(plan, world)))
        if world.on_leader(lambda: run.finished):
            log.info("This run is already finished")
            return None
        trainer = Trainer(plan, world)
        try:
            world.on_leader(lambda: run.claim(plan))
            if not world.on_leader(lambda: run.finished):
                _announce(trainer)
                Loop(trainer, run).run()
        finally:
            run.release()
    return None


@contextmanager
def _own_state(world: World) -> Iterator[None]:
    """Leave the caller's random generators and switches as they were."""
    gpus = [world.device] if world.device.type == "cuda" else []
    tuned, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    finally:
        torch.backends.cudnn.benchmark = tuned


def _is_follower() -> bool:
    return bool(launched_ranks()) and os.environ["RANK"] != "0"


def _announce(trainer: Trainer) -> None:
    plan, world, cdl = trainer.plan, trainer.world, trainer.plan.recipe.cdl.name
    method = plan.recipe.method.name + ("" if cdl == "none" else f" + CDL_{cdl}")
    held = "" if plan.validation is None else f", {len(plan.validation)} more to validate"
    log.info(
        f"Training {trainer.backbone.config['architecture']} with {method} on "
        f"{len(plan.train)} images of {len(plan.data.classes)} classes{held}: {plan.epochs} epochs "
        f"of {plan.steps_per_epoch} steps, batch {plan.batch_size}, "
        f"on {world.size} x {world.device.type}"
    )
