"""The means of the steps' metrics, and the speed, between two lines of the log."""

import math
import time
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from trunkhub_train.engine.batches import Inputs
from trunkhub_train.engine.step import Metrics


class Meter:
    """Keeps the metrics on the device until `read`, since reading one makes the host wait."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._names: list[str] = []
        self._steps: list[Tensor] = []
        self.not_finite: list[str] = []
        """The loss terms that were not finite at the last such step."""
        self.restart_clock()

    def restart_clock(self) -> None:
        self._started_at = time.perf_counter()
        self._seconds_waited = 0.0

    def timed(self, batches: Iterable[Inputs]) -> Iterator[Inputs]:
        """Pass batches on, counting the time spent waiting for each."""
        asked_at = time.perf_counter()
        for batch in batches:
            self._seconds_waited += time.perf_counter() - asked_at
            yield batch
            asked_at = time.perf_counter()

    def add(self, metrics: Metrics) -> None:
        self._names = list(metrics)
        self._steps.append(torch.stack(list(metrics.values())))

    def read(self) -> dict[str, float]:
        """Return the means since the last reading, over the steps that were finite."""
        steps = torch.stack(self._steps).cpu()  # (steps, metrics)
        self._steps = []
        seconds = time.perf_counter() - self._started_at

        is_finite = steps.isfinite().all(dim=1)
        if not is_finite.all():
            last_bad_step = self._by_name(steps[~is_finite][-1])
            self.not_finite = [
                name for name, value in last_bad_step.items() if not math.isfinite(value)
            ]
        means = self._by_name(steps[is_finite].mean(dim=0))
        return {
            "loss": sum(mean for name, mean in means.items() if name.startswith("loss/")),
            **means,
            "images_per_second": len(steps) * self._batch_size / seconds,
            "data_wait": self._seconds_waited / seconds,
        }

    def _by_name(self, values: Tensor) -> dict[str, float]:
        return dict(zip(self._names, values.tolist(), strict=True))
