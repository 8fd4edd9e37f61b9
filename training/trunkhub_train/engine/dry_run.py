"""Times a few real steps, to say what a run will need before it is started."""

import statistics
import sys
import time
from contextlib import closing
from dataclasses import dataclass

import torch

from trunkhub_train.engine.batches import Batches, count_workers, load
from trunkhub_train.engine.trainer import Trainer

_WARM_UP, _TIMED, _ENOUGH_SECONDS = 2, 12, 20


@dataclass(frozen=True)
class Estimate:
    """What `train(dry_run=True)` measured."""

    steps: int
    batch_size: int
    seconds_per_step: float
    """With loading the data, but without validation and checkpoints."""
    peak_memory: int | None
    """The most bytes that one rank held on its GPU, or in RAM on a CPU. None on Windows CPUs."""
    device: str

    @property
    def seconds(self) -> float:
        """The expected duration of the whole run."""
        return self.steps * self.seconds_per_step


def estimate(trainer: Trainer) -> Estimate:
    plan, world, durations = trainer.plan, trainer.world, []
    batches = Batches(plan, type(trainer.method), trainer.backbone.image_size, world)
    steps = range(min(plan.steps, _WARM_UP + _TIMED))
    with closing(load(batches, steps, plan.recipe.workers, world)) as stream:
        start = time.perf_counter()
        for inputs in stream:
            trainer.train_step(inputs)["train/top1"].item()
            durations.append(time.perf_counter() - start)
            start += durations[-1]
            if world.any(sum(durations[_WARM_UP:]) > _ENOUGH_SECONDS)[0]:
                break
    seconds = statistics.mean(durations[_WARM_UP:] or durations[-1:])
    if workers := count_workers(plan.recipe.workers, world):
        # Workers load ahead, so a few steps cannot show whether they keep up.
        start = time.perf_counter()
        batches[steps[-1]]
        seconds = max(seconds, (time.perf_counter() - start) / workers)
    peaks = [peak for peak in world.collect(_peak_memory(world.device)) if peak is not None]
    return Estimate(
        plan.steps, plan.batch_size, seconds, max(peaks, default=None), world.device.type
    )


def _peak_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
