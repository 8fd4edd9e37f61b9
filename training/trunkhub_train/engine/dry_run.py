"""Times a few real steps, to say what a run will need before it is started."""

import math
import statistics
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from trunkhub.core.distributed import DistributedContext
from trunkhub.core.hardware import peak_memory
from trunkhub_train.engine.batches import Batches, count_workers, load
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.engine.trainer import Trainer

_WARM_UP = 2
_TIMED = 12
_ENOUGH_SECONDS = 20
_ROUNDS = 3


@dataclass(frozen=True)
class DryRunEstimate:
    """What `train(dry_run=True)` measured."""

    steps: int
    """The optimiser steps of the whole run."""
    batch_size: int
    """Images in a step, over all ranks."""
    seconds_per_step: float
    """With loading the data, but without validation and checkpoints."""
    peak_memory: int | None
    """The most bytes that one rank held on its GPU, or in RAM on a CPU. None on Windows CPUs."""
    device: str
    """The kind of device that was timed."""
    validation_seconds: float = 0.0
    """All the measurements before, between and after the epochs."""
    model_seconds: float = 0.0
    """A step whose batch is ready."""
    loader_seconds: float = 0.0
    """The time from one batch to the next, if nothing waited for the model."""
    workers: int = 0
    """Loader processes for each rank. Without any, loading and the model take turns."""

    @property
    def limited_by(self) -> Literal["loader", "model"]:
        """The slower of the two."""
        return "loader" if self.loader_seconds > self.model_seconds else "model"

    @property
    def seconds(self) -> float:
        """The expected duration of the whole run."""
        return self.steps * self.seconds_per_step + self.validation_seconds


def estimate_run(trainer: Trainer) -> DryRunEstimate:
    plan = trainer.plan
    dist = trainer.dist
    workers = count_workers(plan.recipe.workers, dist)
    batches = trainer.batches()
    steps = range(min(plan.steps, _WARM_UP + _TIMED))
    waits, durations = _time_steps(trainer, batches, steps, workers)

    loader_seconds = _mean_after_warm_up(waits)
    if workers:
        loader_seconds = _time_workers(batches, len(steps) + 2 * workers, workers, dist)
    model_seconds = _mean_after_warm_up(durations)
    if trainer.frozen_cache is not None:  # Later epochs reuse what these steps computed.
        reusing_epochs = 1 - (plan.recipe.cached_views or 0) / plan.epochs
        model_seconds *= 1 - reusing_epochs * trainer.frozen_cache.seconds / sum(durations)

    # All ranks wait for the slowest.
    loader_seconds = max(dist.collect(loader_seconds))
    model_seconds = max(dist.collect(model_seconds))
    step_seconds = max(loader_seconds, model_seconds) if workers else loader_seconds + model_seconds

    validation_seconds = _time_validations(trainer)
    peaks = [peak for peak in dist.collect(peak_memory(dist.device)) if peak is not None]
    return DryRunEstimate(
        steps=plan.steps,
        batch_size=plan.batch_size,
        seconds_per_step=step_seconds,
        peak_memory=max(peaks, default=None),
        device=dist.device.type,
        validation_seconds=validation_seconds,
        model_seconds=model_seconds,
        loader_seconds=loader_seconds,
        workers=workers,
    )


def _time_steps(
    trainer: Trainer, batches: Batches, steps: range, workers: int
) -> tuple[list[float], list[float]]:
    """Return how long each step waited for its batch, and how long it then took."""
    dist = trainer.dist
    waits: list[float] = []
    durations: list[float] = []
    with closing(load(batches, steps, workers, dist)) as stream:
        start = time.perf_counter()
        for inputs in stream:
            dist.any(False)  # A barrier: waiting for another rank's batch is not the model's time.
            ready = time.perf_counter()
            waits.append(ready - start)
            trainer.train_step(inputs)["train/top1"].item()  # waits for the device
            start = time.perf_counter()
            durations.append(start - ready)

            timed_seconds = sum(waits[_WARM_UP:] + durations[_WARM_UP:])
            (has_enough,) = dist.any(timed_seconds > _ENOUGH_SECONDS)
            if has_enough:
                break
    return waits, durations


def _mean_after_warm_up(seconds: list[float]) -> float:
    return statistics.mean(seconds[_WARM_UP:] or seconds[-1:])


def _time_validations(trainer: Trainer) -> float:
    recipe = trainer.plan.recipe
    count = math.ceil(trainer.plan.epochs / (recipe.validation.every or 1))
    if recipe.init is not None:  # The pretrained model is measured too,
        count += 1
    if recipe.init_weight:  # and so is its average with the trained one.
        count += 1
    monitor = Monitor(trainer)
    return count * monitor.images * monitor.seconds_per_image()


def _time_workers(batches: Batches, first: int, workers: int, dist: DistributedContext) -> float:
    """Time the workers with no model to wait for: beside one, they load ahead and hide their pace.

    They deliver in rounds of a batch each, and the first round includes their start. `first` is a
    step that has not been loaded yet, so that its images come from the disk.
    """
    steps = range(first, first + workers * (1 + _ROUNDS))
    arrivals = [time.perf_counter() for _ in load(batches, steps, workers, dist)]
    return (arrivals[-1] - arrivals[workers - 1]) / (workers * _ROUNDS)
