"""Times a few real steps, to say what a run will need before it is started."""

import math
import statistics
import time
from contextlib import closing
from dataclasses import dataclass

from trunkhub.hardware import peak_memory
from trunkhub_train.engine.batches import count_workers, load
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.engine.trainer import Trainer

_WARM_UP, _TIMED, _ENOUGH_SECONDS = 2, 12, 20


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

    @property
    def seconds(self) -> float:
        """The expected duration of the whole run."""
        return self.steps * self.seconds_per_step + self.validation_seconds


Estimate = DryRunEstimate  # the earlier public name


def estimate(trainer: Trainer) -> DryRunEstimate:
    plan = trainer.plan
    dist = trainer.dist
    durations = []
    batches = trainer.batches()
    steps = range(min(plan.steps, _WARM_UP + _TIMED))
    with closing(load(batches, steps, plan.recipe.workers, dist)) as stream:
        start = time.perf_counter()
        for inputs in stream:
            trainer.train_step(inputs)["train/top1"].item()
            durations.append(time.perf_counter() - start)
            start += durations[-1]
            if dist.any(sum(durations[_WARM_UP:]) > _ENOUGH_SECONDS)[0]:
                break
    seconds = statistics.mean(durations[_WARM_UP:] or durations[-1:])
    if trainer.frozen_cache is not None:  # later epochs reuse what these steps computed
        reused = 1 - (plan.recipe.cached_views or 0) / plan.epochs
        seconds *= 1 - reused * trainer.frozen_cache.seconds / sum(durations)
    if workers := count_workers(plan.recipe.workers, dist):
        # Workers load ahead, so a few steps cannot show whether they keep up.
        start = time.perf_counter()
        batches[steps[-1]]
        seconds = max(seconds, (time.perf_counter() - start) / workers)
    monitor = Monitor(trainer)
    validations = math.ceil(plan.epochs / (plan.recipe.validation.every or 1))
    validations += (plan.recipe.init is not None) + bool(plan.recipe.init_weight)
    validation_seconds = validations * monitor.images * monitor.seconds_per_image()
    peaks = [peak for peak in dist.collect(peak_memory(dist.device)) if peak is not None]
    return DryRunEstimate(
        plan.steps,
        plan.batch_size,
        seconds,
        max(peaks, default=None),
        dist.device.type,
        validation_seconds,
    )
