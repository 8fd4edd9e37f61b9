"""What the training benchmarks share."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from trunkhub import Dataset
from trunkhub.core.distributed import DistributedContext
from trunkhub_train import load_recipe
from trunkhub_train.engine.batches import Inputs, load
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.recipes.plan import make_plan


def take_turns(
    jobs: Mapping[str, Callable[[], object]], rounds: int, device: torch.device
) -> dict[str, list[float]]:
    """Time each job once a round, so that a drift in the machine's speed hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(rounds):
        for name in list(jobs)[:: -1 if turn % 2 else 1]:
            start = time.perf_counter()
            jobs[name]()
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return seconds


def make_trainer(
    recipe: str, overrides: Mapping[str, Any], data: Dataset, device: torch.device
) -> tuple[Trainer, Iterator[Inputs]]:
    plan, dist = make_plan(load_recipe(recipe, overrides), data, 1), DistributedContext(device)
    trainer = Trainer(plan, dist)
    batches = trainer.batches()
    return trainer, load(batches, range(plan.steps), plan.recipe.workers, dist)
