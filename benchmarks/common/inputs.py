"""The files and models that benchmarks start from."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trunkhub import Dataset, ImageSet
from trunkhub.core.distributed import DistributedContext
from trunkhub.data.splits import places_within
from trunkhub.models.resolver import resolve_model
from trunkhub.models.stored import fetch
from trunkhub_export import export
from trunkhub_train import load_recipe
from trunkhub_train.engine.batches import Inputs, load
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.plan import make_plan


def weights_folder(model: str) -> Path:
    """Return a model's local folder, which stays in reach when the cache is changed."""
    return fetch(resolve_model(model), weights=True).folder


def name_by_digest(digest: bytes) -> str:
    return digest[:8].hex()


def write_class_folders(images: ImageSet, folder: Path) -> Path:
    """Name each file by its hash, so that the names say nothing of the objects."""
    if folder.exists():
        return folder
    for row, (digest, label) in enumerate(zip(images.digests(), images.labels, strict=True)):
        name = name_by_digest(digest) + Path(images.path(row)).suffix
        (folder / images.classes[label]).mkdir(parents=True, exist_ok=True)
        (folder / images.classes[label] / name).write_bytes(images.read(row))
    return folder


def first_of_each_class(images: ImageSet, count: int) -> ImageSet:
    return images.subset(places_within(images.labels, np.arange(len(images))) < count)


def only_training(data: Dataset, images: ImageSet) -> Dataset:
    return replace(data, splits={"train": images})


def exported(model: str, kind: str, data: str, folder: Path) -> Path:
    """Return a `float32`, `fp16`, `int8` or `preprocess` ONNX file, exporting it if need be."""
    path = folder / f"{Path(model).name}-{kind}.onnx"
    if not path.exists():
        options = {} if kind == "float32" else {kind: True}
        export(model, path, data=data, **options)
    return path


def make_trainer(
    recipe: str, overrides: Any, data: Dataset, device: Any
) -> tuple[Trainer, Iterator[Inputs]]:
    """Return a trainer on one device, and the batches of its whole run."""
    plan = make_plan(load_recipe(recipe, overrides), data, 1)
    context = DistributedContext(device)
    trainer = Trainer(plan, context)
    return trainer, load(trainer.batches(), range(plan.steps), plan.recipe.workers, context)
