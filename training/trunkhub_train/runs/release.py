"""Turns a finished run into a model folder."""

import re
import shlex
import shutil
from pathlib import Path

from torch import Tensor

from trunkhub import write_card
from trunkhub.console import muted
from trunkhub.files import staged
from trunkhub.formats.model_folder import (
    CURVES,
    METRICS,
    RECIPE,
    Provenance,
    weights_hash,
    write_model,
)
from trunkhub.models.resolver import resolve_model
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.schema import Recipe
from trunkhub_train.recipes.writing import to_yaml
from trunkhub_train.runs.folder import RunFolder


def release(trainer: Trainer, state: dict[str, Tensor], run: RunFolder) -> None:
    plan, config = trainer.plan, trainer.backbone.config
    recipe = _without_paths(plan.recipe)
    method = recipe.method.name.rpartition(":")[2]
    cdl = None if recipe.cdl.name == "none" else recipe.cdl.name
    words = ([] if cdl and method == "ce" else [method]) + (["cdl", cdl] if cdl else [])
    tag = re.sub(r"[^a-z0-9]+", "_", " ".join([*words, plan.data.name]).lower()).strip("_")
    provenance = Provenance(
        name=f"{config['architecture']}.{tag}",
        weights_hash=weights_hash(state),
        method=method,
        cdl=cdl,
        init=recipe.init,
        data=plan.record,
        hold_out=recipe.validation.hold_out or 0.0,
        scoring=trainer.method.scoring,
        command=shlex.join(["trunkhub", "train", RECIPE, "--data", _data(trainer), "--out", "run"]),
    )
    with staged(run.model) as draft:
        write_model(draft, state, config, provenance)
        (draft / RECIPE).write_text(to_yaml(recipe), encoding="utf-8")
        for name in (METRICS, CURVES):
            shutil.copyfile(run.path / name, draft / name)
        with muted():  # it would name the draft
            write_card(draft)


def _without_paths(recipe: Recipe) -> Recipe:
    """A model folder gets published, so local files go by their names alone."""
    init = recipe.init
    if init is not None and (ref := resolve_model(init)).kind == "folder":
        init = ref.name
    method = recipe.method.model_copy(update={"name": Path(recipe.method.name).name})
    return recipe.model_copy(update={"init": init, "method": method})


def _data(trainer: Trainer) -> str:
    source, separator, filters = trainer.plan.data.spec.partition("::")
    return (Path(source).name if Path(source).is_absolute() else source) + separator + filters
