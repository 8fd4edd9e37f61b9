"""Fits a recipe to a data set: settles what it leaves open and refuses what cannot work."""

import inspect
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.data.dataset import Dataset, ImageSet
from trunkhub.data.splits import hold_out
from trunkhub.formats.model_folder import sha256_of
from trunkhub.formats.results import DataRecord
from trunkhub.models.config import model_identity
from trunkhub.models.resolver import check_timm_name, resolve_model
from trunkhub_train.methods.registry import METHODS, method_class
from trunkhub_train.recipes.backbone_defaults import with_backbone_defaults
from trunkhub_train.recipes.schema import Recipe


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    """With `epochs`, `batch_size` and `validation` settled."""
    data: Dataset
    train: ImageSet
    validation: ImageSet | None
    epochs: int
    batch_size: int
    gallery_size: int
    """The training images of each class that a validation samples."""
    origin: str | None = None
    """The bundled recipe that this one is or extends."""

    @property
    def steps_per_epoch(self) -> int:
        """Images that do not fill a batch wait for the next epoch's shuffle."""
        return len(self.train) // self.batch_size

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def used(self) -> dict[str, ImageSet]:
        if self.validation is None:
            return {"train": self.train}
        return {"train": self.train, "val": self.validation}

    @cached_property
    def record(self) -> DataRecord:
        return self.data.record(**self.used)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The hashes of all that the outcome depends on besides the recipe."""
        inputs = {"data": self.record.fingerprint}
        if self.recipe.init is not None:
            inputs["start model"] = model_identity(resolve_model(self.recipe.init))
        name = self.recipe.method.name
        if name not in METHODS:
            inputs["method's file"] = sha256_of(Path(inspect.getfile(method_class(name))))
        return inputs


def make_plan(recipe: Recipe, data: Dataset, ranks: int) -> Plan:
    """Settle a recipe. The outcome does not depend on `ranks`, so any number can resume a run."""
    check_model(recipe)
    recipe = with_backbone_defaults(recipe)
    train, validation, fraction = _divide(data, recipe.validation.hold_out)
    batch_size, epochs = batch_size_and_epochs(recipe, len(train))
    every, gallery_size = _monitoring(recipe, epochs, train, validation)
    settled: dict[str, Any] = {
        "epochs": epochs,
        "batch_size": batch_size,
        "validation": recipe.validation.model_copy(update={"hold_out": fraction, "every": every}),
    }
    plan = Plan(
        recipe.model_copy(update=settled), data, train, validation, epochs, batch_size, gallery_size
    )
    _check_ranks(plan, ranks)
    late = [epoch for epoch in recipe.schedule.milestones if epoch >= epochs]
    if late and recipe.schedule.name == "step":
        log.warning("the run ends before schedule.milestones %s", late)
    return plan


def check_model(recipe: Recipe) -> None:
    if recipe.init is not None and recipe.arch is not None:
        raise InputError("set arch or init, not both: init brings its own architecture")
    if recipe.init is not None:
        _ = resolve_model(recipe.init).timm_name  # refuses an exported file
    elif recipe.arch is None:
        raise InputError("the recipe names no model; set arch=NAME or init=MODEL")
    elif set(recipe.arch) & set("./:"):
        raise InputError(
            f"arch trains from random weights; to start from these: init={recipe.arch}"
        )
    elif recipe.freeze or recipe.freeze_norms or recipe.init_weight:
        raise InputError(
            "freeze, freeze_norms and init_weight keep what init brings; set init=MODEL, not arch"
        )
    else:
        check_timm_name(recipe.arch)
    for key in {"num_classes", "pretrained", "in_chans", "features_only"} & set(recipe.model_args):
        raise InputError(f"model_args.{key} cannot be set: the data and init decide it")
    for key, value in recipe.model_args.items():
        is_drop_rate = "drop" in key and key.endswith("rate")
        if is_drop_rate and not (isinstance(value, int | float) and 0 <= value < 1):
            raise InputError(f"model_args.{key} is a probability below 1, not {value!r}")


def _divide(data: Dataset, fraction: float | None) -> tuple[ImageSet, ImageSet | None, float]:
    """Return training and validation images. Test images are never looked at."""
    train = data.labelled("train")
    if len(np.unique(train.labels)) < 2:
        raise InputError(f"the training images of {data.name} are all of one class; add another")
    if "val" in data.splits:
        return train, data.labelled("val"), 0.0
    if fraction is None:
        fraction = usual_hold_out(len(train), len(data.classes))
    if not fraction:
        return train, None, 0.0
    held = hold_out(train, "val", fraction)
    if not held.any():
        return train, None, 0.0
    return train.subset(~held), train.subset(held), fraction


def usual_hold_out(images: int, classes: int) -> float:
    """Return the fraction of the training images that validates, unless the recipe says."""
    return round(min(0.1, 10_000 / images), 4) if images >= 50 * classes else 0.0


def _monitoring(
    recipe: Recipe, epochs: int, train: ImageSet, validation: ImageSet | None
) -> tuple[int, int]:
    """Return the epochs between validations, and the training images a class that each samples."""
    every = recipe.validation.every or min(10, math.ceil(epochs / 10))
    gallery_size = max(20, 500 // len(train.classes))
    if recipe.validation.budget is None:
        return every, gallery_size

    # Costs are in forward passes of one image. A trained block costs three in each epoch, and a
    # frozen one costs one until its outputs are cached.
    frozen = recipe.freeze or 0
    passes = 3 * (1 - frozen) * epochs + frozen * min(epochs, recipe.cached_views or epochs)
    views = method_class(recipe.method.name).views
    allowed = recipe.validation.budget * passes * len(train) * views
    sizes = np.bincount(train.labels)

    def cost() -> int:
        return int(np.minimum(sizes, gallery_size).sum()) + len(validation or ())

    # The pretrained model is measured too, and so is its average with the trained one.
    extra = (recipe.init is not None) + bool(recipe.init_weight)
    while gallery_size > 4 and (1 + extra) * cost() > allowed:
        gallery_size -= 1
    affordable = max(1, int(allowed // cost()) - extra)
    return recipe.validation.every or max(every, math.ceil(epochs / affordable)), gallery_size


def batch_size_and_epochs(recipe: Recipe, images: int) -> tuple[int, int]:
    batch_size = _batch_size(recipe.batch_size, images)
    steps_per_epoch = images // batch_size
    epochs_for_100_steps = round(100 / steps_per_epoch)
    return batch_size, recipe.epochs or min(50, max(10, epochs_for_100_steps))


def _batch_size(wanted: int | None, images: int) -> int:
    # By default, the largest power of two that leaves eight steps in an epoch.
    power_of_two = 2 ** int(math.log2(max(1, images / 8)))
    size = wanted or min(128, max(16, power_of_two))
    if size <= images:
        return size
    if wanted:
        log.info("batch_size shrinks from %d to %d to fit the data", size, images - images % 2)
    return images - images % 2


def _check_ranks(plan: Plan, ranks: int) -> None:
    recipe = plan.recipe
    size = plan.batch_size
    if size % ranks:
        below = size - size % ranks
        fitting = [str(n) for n in (below, below + ranks) if 2 <= n <= len(plan.train)]
        remedy = f"use batch_size={' or '.join(fitting)}" if fitting else "use fewer processes"
        raise InputError(f"batch_size {size} does not divide among {ranks} processes; {remedy}")
    is_divided = ranks > 1 or (recipe.micro_batch_size or size) < size
    if is_divided and method_class(recipe.method.name).sees_images:
        raise InputError(
            f"{recipe.method.name} runs the backbone itself, so it needs one process and whole "
            f"batches; leave out {as_option('nproc')} and micro_batch_size"
        )
