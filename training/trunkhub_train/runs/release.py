"""Turns a finished run into a model folder."""

import re
import shlex
from pathlib import Path

import numpy as np
from torch import nn

from trunkhub.data.dataset import Dataset
from trunkhub.formats.model_folder import (
    CURVES,
    METRICS,
    RECIPE,
    StartComparison,
)
from trunkhub.formats.trained_on import trained_on
from trunkhub.models.resolver import resolve_model
from trunkhub.models.saving import save_model
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.schema import Recipe
from trunkhub_train.recipes.writing import to_yaml
from trunkhub_train.runs.folder import RunFolder


def release(
    model: nn.Module, against_init: StartComparison | None, trainer: Trainer, run: RunFolder
) -> None:
    plan, config = trainer.plan, trainer.backbone.config
    recipe = _without_paths(plan.recipe)
    method = recipe.method.name.rpartition(":")[2]
    cdl = None if recipe.cdl.name == "none" else recipe.cdl.name
    words = ([] if cdl and method == "ce" else [method]) + (["cdl", cdl] if cdl else [])
    tag = re.sub(r"[^a-z0-9]+", "_", " ".join([*words, plan.data.name]).lower()).strip("_")
    files = {name: (run.path / name).read_bytes() for name in (METRICS, CURVES)}
    start = None if plan.recipe.init is None else resolve_model(plan.recipe.init).folder
    save_model(
        model,
        run.model,
        config,
        files=files | {RECIPE: to_yaml(recipe).encode()},
        trained_on=np.concatenate([trained_on(start), plan.train.digests()]),
        name=f"{config['architecture']}.{tag}",
        method=method,
        cdl=cdl,
        recipe=plan.origin,
        init=recipe.init,
        against_init=against_init,
        data=plan.record,
        hold_out=recipe.validation.hold_out or 0.0,
        scoring=trainer.method.scoring,
        command=shlex.join(
            ["trunkhub", "train", RECIPE, "--data", public_spec(plan.data), "--out", "run"]
        ),
    )


def _without_paths(recipe: Recipe) -> Recipe:
    """A model folder gets published, so local files go by their names alone."""
    init = recipe.init
    if init is not None and (ref := resolve_model(init)).kind in ("folder", "transformers"):
        init = ref.name
    method = recipe.method.model_copy(update={"name": Path(recipe.method.name).name})
    return recipe.model_copy(update={"init": init, "method": method})


def public_spec(data: Dataset) -> str:
    source, separator, filters = data.spec.partition("::")
    return (Path(source).name if Path(source).is_absolute() else source) + separator + filters
