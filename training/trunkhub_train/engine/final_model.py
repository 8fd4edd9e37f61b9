"""The end of a run: choosing the final weights, and saving them as a model folder."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from trunkhub.cards.writing import folder_with_card
from trunkhub.core.console import log
from trunkhub.data.dataset import Dataset
from trunkhub.formats.model_folder import CURVES, METRICS, RECIPE, StartComparison
from trunkhub.formats.trained_on import trained_on
from trunkhub.models.resolver import resolve_model
from trunkhub.models.saving import save_model
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.schema import Recipe
from trunkhub_train.recipes.writing import to_yaml
from trunkhub_train.runs.folder import RunFolder


@dataclass
class ValidationHistory:
    """What the validations so far mean for the choice of the final weights."""

    pretrained: dict[str, float] = field(default_factory=dict)
    """The metrics of `init` before the first step."""
    latest: dict[str, float] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    """The `step`, `top1`, weights (`model`) and metrics (`values`) of the best validation."""

    def add(self, step: int, metrics: dict[str, float], model: nn.Module) -> None:
        self.latest = metrics
        top1 = metrics.get("val/top1")
        if top1 and (self.best is None or top1 >= self.best["top1"]):
            weights = {name: each.to("cpu", copy=True) for name, each in model.state_dict().items()}
            self.best = {"step": step, "top1": top1, "model": weights, "values": metrics}


class FinalModel(NamedTuple):
    model: nn.Module
    against_init: StartComparison | None
    """How it compares with the pretrained backbone, if there is one."""


def choose_final_model(
    trainer: Trainer, monitor: Monitor, history: ValidationHistory
) -> FinalModel:
    """Take the last or the best weights, and average them with `init`'s if the recipe says so.

    This overwrites the trainer's weights, so it ends training. All ranks must call it.
    """
    recipe = trainer.plan.recipe
    model, head = trainer.evaluation_model()
    metrics = history.latest
    if history.best and recipe.validation.keep == "best":
        log.info("Keeping step %(step)d, the best by validation top-1: %(top1).1f%%", history.best)
        model.load_state_dict(history.best["model"])
        metrics = history.best.get("values", {})

    init_weight = recipe.init_weight
    if init_weight == "auto":
        init_weight = auto_init_weight(history.pretrained.get("train/map", 0))
    if init_weight:
        log.info("Averaging with the pretrained weights, which count %.0f%%", 100 * init_weight)
        trainer.average_with_pretrained(model, init_weight)
        metrics = {}  # They described the weights before the average.

    split = "val" if "val/knn" in history.pretrained else "train"
    key = f"{split}/knn"
    if key not in history.pretrained:
        return FinalModel(model, None)
    metrics = metrics or monitor.measure(model, head)
    if key not in metrics:
        return FinalModel(model, None)
    comparison = StartComparison(
        split=split, start=history.pretrained[key], final=metrics[key], init_weight=init_weight
    )
    _log_comparison(comparison, recipe)
    return FinalModel(model, comparison)


def auto_init_weight(pretrained_map: float) -> float:
    """Return the weight of a pretrained backbone with this mAP, in percent, on the training images.

    If the pretrained mAP is low, fine-tuning also helps unseen classes. If it is high, there is
    little to learn, and fine-tuning mostly forgets. The weight rises from 0 at 60 to 0.7 at 95.
    """
    weight = (pretrained_map - 60) / 50
    return round(min(max(weight, 0.0), 0.7), 2)


def _log_comparison(comparison: StartComparison, recipe: Recipe) -> None:
    if comparison.is_worse:
        log.warning(
            "%s. Use %s as it is, or lower optimizer.lr", comparison.in_words(), recipe.init
        )
    else:
        log.info("%s", comparison.in_words())
    if comparison.split == "train" and recipe.validation.hold_out is None:
        log.warning("That cannot show overfitting; validation.hold_out=0.2 holds images out")


def save_final_model(final: FinalModel, trainer: Trainer, run: RunFolder) -> None:
    """Write the run's model folder, with its recipe, curves, provenance and card."""
    plan = trainer.plan
    config = trainer.backbone.config
    recipe = _without_paths(plan.recipe)
    method = recipe.method.name.rpartition(":")[2]
    cdl = None if recipe.cdl.name == "none" else recipe.cdl.name
    command = ["trunkhub", "train", RECIPE, "--data", public_spec(plan.data), "--out", "run"]

    files = {name: (run.path / name).read_bytes() for name in (METRICS, CURVES)}
    files[RECIPE] = to_yaml(recipe).encode()

    # The images that shaped the pretrained weights have shaped these too.
    init_folder = None if plan.recipe.init is None else resolve_model(plan.recipe.init).folder
    image_digests = np.concatenate([trained_on(init_folder), plan.train.digests()])

    with folder_with_card(run.model) as draft:
        save_model(
            final.model,
            draft,
            config,
            files=files,
            trained_on=image_digests,
            name=f"{config['architecture']}.{_timm_tag(method, cdl, plan.data.name)}",
            method=method,
            cdl=cdl,
            recipe=plan.origin,
            init=recipe.init,
            against_init=final.against_init,
            data=plan.record,
            hold_out=recipe.validation.hold_out or 0.0,
            scoring=trainer.method.scoring,
            command=shlex.join(command),
        )


def _timm_tag(method: str, cdl: str | None, data: str) -> str:
    """Name the weights as timm does, such as `supdcl_cifar100` or `cdl_uni_cifar100`."""
    if cdl is None:
        words = f"{method} {data}"
    elif method == "ce":
        words = f"cdl {cdl} {data}"
    else:
        words = f"{method} cdl {cdl} {data}"
    return re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")


def _without_paths(recipe: Recipe) -> Recipe:
    """A model folder gets published, so local files go by their names alone."""
    init = recipe.init
    if init is not None:
        ref = resolve_model(init)
        if ref.kind in ("folder", "transformers"):
            init = ref.name
    method = recipe.method.model_copy(update={"name": Path(recipe.method.name).name})
    return recipe.model_copy(update={"init": init, "method": method})


def public_spec(data: Dataset) -> str:
    """Return the DATA string without the folders of an absolute path."""
    source, separator, filters = data.spec.partition("::")
    if Path(source).is_absolute():
        source = Path(source).name
    return source + separator + filters
