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
    waits: list[float] = []
    durations: list[float] = []
    with closing(load(batches, steps, workers, dist)) as stream:
        start = time.perf_counter()
        for inputs in stream:
            dist.any(False)  # waiting for another rank's batch is not the model's time
            ready = time.perf_counter()
            waits.append(ready - start)
            trainer.train_step(inputs)["train/top1"].item()
            start = time.perf_counter()
            durations.append(start - ready)
            if dist.any(sum(waits[_WARM_UP:] + durations[_WARM_UP:]) > _ENOUGH_SECONDS)[0]:
                break
    loading, model = (statistics.mean(each[_WARM_UP:] or each[-1:]) for each in (waits, durations))
    if trainer.frozen_cache is not None:  # later epochs reuse what these steps computed
        reused = 1 - (plan.recipe.cached_views or 0) / plan.epochs
        model *= 1 - reused * trainer.frozen_cache.seconds / sum(durations)
    if workers:
        loading = _time_workers(batches, len(steps) + 2 * workers, workers, dist)
    loading, model = map(max, zip(*dist.collect((loading, model)), strict=True))
    monitor = Monitor(trainer)
    validations = math.ceil(plan.epochs / (plan.recipe.validation.every or 1))
    validations += (plan.recipe.init is not None) + bool(plan.recipe.init_weight)
    validation_seconds = validations * monitor.images * monitor.seconds_per_image()
    peaks = [peak for peak in dist.collect(peak_memory(dist.device)) if peak is not None]
    return DryRunEstimate(
        plan.steps,
        plan.batch_size,
        max(loading, model) if workers else loading + model,
        max(peaks, default=None),
        dist.device.type,
        validation_seconds,
        model,
        loading,
        workers,
    )


def _time_workers(batches: Batches, first: int, workers: int, dist: DistributedContext) -> float:
    """Time the workers with no model to wait for: beside one, they load ahead and hide their pace.

    They deliver in rounds of a batch each, and the first round includes their start. `first` is a
    step that has not been loaded yet, so that its images come from the disk.
    """
    steps = range(first, first + workers * (1 + _ROUNDS))
    arrivals = [time.perf_counter() for _ in load(batches, steps, workers, dist)]
    return (arrivals[-1] - arrivals[workers - 1]) / (workers * _ROUNDS)
