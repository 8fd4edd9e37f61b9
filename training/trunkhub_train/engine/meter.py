"""Averages steps' figures on the device, so that the host reads them only now and then."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from trunkhub_train.engine.trainer import Figures

T = TypeVar("T")


class Meter:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._names: list[str] = []
        self._steps: list[Tensor] = []
        self.not_finite: list[str] = []
        """The loss terms that were not finite at the last such step."""
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since, self._waited = time.perf_counter(), 0.0

    def timed(self, batches: Iterable[T]) -> Iterator[T]:
        """Pass batches on, counting the time spent waiting for each."""
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def add(self, figures: Figures) -> None:
        self._names = list(figures)
        self._steps.append(torch.stack(list(figures.values())))

    def read(self) -> dict[str, float]:
        """Return the means since the last reading, over the steps that were finite."""
        steps, self._steps = torch.stack(self._steps).cpu(), []
        seconds = time.perf_counter() - self._since
        good = steps.isfinite().all(dim=1)
        if not good.all():
            last = zip(self._names, steps[~good][-1].tolist(), strict=True)
            self.not_finite = [name for name, value in last if not math.isfinite(value)]
        means = dict(zip(self._names, steps[good].mean(dim=0).tolist(), strict=True))
        return {
            "loss": sum(mean for name, mean in means.items() if name.startswith("loss/")),
            **means,
            "images_per_second": len(steps) * self._batch_size / seconds,
            "data_wait": self._waited / seconds,
        }
