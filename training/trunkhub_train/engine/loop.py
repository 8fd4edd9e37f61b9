"""The loop: restore, then step, log, validate and save until the plan is done."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from trunkhub.core.console import Advance, log, progress
from trunkhub.core.errors import InputError, TrunkhubError
from trunkhub_train.engine.batches import STOP_SIGNALS, Inputs, load
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.engine.step import Metrics
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.runs.checkpoints import load_newest, save_checkpoint
from trunkhub_train.runs.folder import RunFolder
from trunkhub_train.runs.metrics_logger import MetricsLogger
from trunkhub_train.runs.release import release
from trunkhub_train.runs.trackers import open_trackers

_SECONDS_BETWEEN_CHECKPOINTS = 300


class Loop:
    """Every rank runs this. Only the first touches the run folder."""

    def __init__(self, trainer: Trainer, run: RunFolder) -> None:
        self._trainer, self._run = trainer, run
        self._plan, self._recipe, self._dist = trainer.plan, trainer.plan.recipe, trainer.dist
        self._monitor = Monitor(trainer)
        self._meter = Meter(trainer.plan.batch_size)
        self._logger: MetricsLogger | None = None
        self._unreadable: dict[int, str] = {}
        self._newly_unreadable: dict[int, str] = {}
        self._skipped = 0
        self._saved_at = time.monotonic()

    def run(self) -> None:
        self._restore()
        self._dist.on_rank_zero(self._open_logger)
        try:
            self._train()
            self._record(MetricsLogger.draw)
        finally:
            if self._logger is not None:
                self._logger.close()
        kept = self._monitor.model_to_keep()
        self._dist.on_rank_zero(lambda: release(*kept, self._trainer, self._run))

    def _train(self) -> None:
        trainer, plan, recipe = self._trainer, self._plan, self._recipe
        batches = trainer.batches()
        stream = load(batches, range(trainer.step, plan.steps), recipe.workers, self._dist)
        bar = progress("Training", plan.steps, done=trainer.step)
        with stop_requests() as requested, closing(stream), bar as advance:
            self._meter.restart_clock()
            for inputs in self._meter.timed(stream):
                self._meter.add(trainer.train_step(inputs))
                self._newly_unreadable |= inputs.unreadable
                advance()
                stop, save = self._dist.any(requested.is_set(), self._checkpoint_is_due())
                epoch_ends = trainer.step % plan.steps_per_epoch == 0
                if stop or save or epoch_ends or trainer.step % recipe.log_every == 0:
                    self._report(advance, stopping=stop)
                    if stop or save:
                        self._save()
                    self._meter.restart_clock()
                if stop and trainer.step < plan.steps:
                    raise TrunkhubError(
                        f"stopped and saved at step {trainer.step} of {plan.steps}; "
                        "run the same command to resume"
                    )

    def _report(self, advance: Advance, *, stopping: bool) -> None:
        trainer, plan = self._trainer, self._plan
        epoch = trainer.step / plan.steps_per_epoch
        values = self._meter.read() | {"lr": trainer.lr}
        values |= {"skipped_steps": self._count_skipped(), "unreadable": self._count_unreadable()}
        advance(0, f"epoch {epoch:.1f}/{plan.epochs}  loss {values['loss']:.4g}")
        every = plan.steps_per_epoch * (self._recipe.validation.every or 1)
        if trainer.step % every == 0 or trainer.step == plan.steps:
            if stopping:  # whoever sent the signal may not wait for the validation
                self._save()
            values |= self._monitor.measure()
            log.info("Epoch %d/%d: %s", epoch, plan.epochs, _summary(values, self._monitor.start))
            values |= {f"start/{key}": value for key, value in self._monitor.start.items()}
        self._record(lambda logger: logger.write(trainer.step, epoch, values))

    def _count_skipped(self) -> int:
        """Stop, without saving, if training no longer gets anywhere."""
        scaler, trainer = self._trainer.scaler, self._trainer
        skipped, streak = int(scaler.skipped), int(scaler.longest_streak)
        if skipped == self._skipped:
            return skipped
        terms = " and ".join(self._meter.not_finite)
        cause = f"{terms} was not finite" if terms else "the gradient was not finite"
        diverged = trainer.step == self._plan.steps and 2 * int(scaler.streak) >= trainer.step
        if streak >= self._recipe.max_bad_steps or diverged:
            self._dist.on_rank_zero(self._run.diverged.touch)
            raise TrunkhubError(
                f"{cause} for {streak} steps in a row by step {trainer.step}; "
                "resume with optimizer.clip=1 or precision=fp32, "
                "or start a new run with a lower optimizer.lr"
            )
        if terms or not scaler.scales:  # float16 finds its scale by overflowing now and then
            log.warning("skipped %d steps because %s", skipped - self._skipped, cause)
        self._skipped = skipped
        self._meter.not_finite = []
        return skipped

    def _count_unreadable(self) -> int:
        for found in self._dist.collect(self._newly_unreadable):
            for index in found.keys() - self._unreadable.keys():
                log.warning("%s; it is skipped", found[index])
            self._unreadable |= found
        self._newly_unreadable = {}
        count = len(self._unreadable)
        fraction = self._recipe.max_unreadable
        total = len(self._plan.train)
        if count > (max(1, fraction * total) if fraction else 0):
            self._save()
            raise InputError(
                f"{count} of {total} training images are unreadable, above max_unreadable="
                f"{fraction} ({next(iter(self._unreadable.values()))}); raise it to resume, "
                "or list them with 'trunkhub data check'"
            )
        return count

    def _checkpoint_is_due(self) -> bool:
        if self._trainer.step == self._plan.steps:
            return True
        if every := self._recipe.checkpoint_every:
            return self._trainer.step % every == 0
        return time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS

    def _save(self) -> None:
        state = {
            "trainer": self._trainer.state_dict(),
            "best": self._monitor.best,
            "start": self._monitor.start,
            "unreadable": self._unreadable,
        }
        step = self._trainer.step
        self._dist.on_rank_zero(lambda: save_checkpoint(self._run.checkpoints, step, state))
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        state = self._dist.on_rank_zero(lambda: load_newest(self._run.checkpoints))
        if state and "start" in state:
            self._monitor.start = state["start"]
        elif self._recipe.init is not None:
            self._monitor.measure_start()
            found = ", ".join(f"{key} {value:.1f}" for key, value in self._monitor.start.items())
            log.info("Start model: %s", found or "too few images to measure")
        if state:
            self._trainer.load_state_dict(state["trainer"])
            self._monitor.best, self._unreadable = state["best"], state["unreadable"]
            self._skipped = int(self._trainer.scaler.skipped)
            log.info("Resuming from step %d of %d", self._trainer.step, self._plan.steps)

    def _open_logger(self) -> None:
        step = self._trainer.step
        self._logger = MetricsLogger(
            self._run.path, step, open_trackers(self._recipe, self._run, step)
        )

    def _record(self, action: Callable[[MetricsLogger], Any]) -> None:
        self._dist.on_rank_zero(lambda: self._logger and action(self._logger))


def _summary(values: dict[str, float], start: dict[str, float]) -> str:
    parts = [f"loss {values['loss']:.4g}"]
    compared = ("train/knn", "train/map") if start and "val/knn" not in start else ("val/knn",)
    for key in (key for key in ("train/top1", "val/top1", *compared) if key in values):
        parts.append(
            f"{key} {values[key]:.1f}" + (f" (start {start[key]:.1f})" if key in start else "")
        )
    return ", ".join([*parts, f"{values['images_per_second']:.0f} images/s"])


class Meter:
    """Averages steps' metrics on the device, so that the host reads them only now and then."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._names: list[str] = []
        self._steps: list[Tensor] = []
        self.not_finite: list[str] = []
        """The loss terms that were not finite at the last such step."""
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since = time.perf_counter()
        self._waited = 0.0

    def timed(self, batches: Iterable[Inputs]) -> Iterator[Inputs]:
        """Pass batches on, counting the time spent waiting for each."""
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def add(self, metrics: Metrics) -> None:
        self._names = list(metrics)
        self._steps.append(torch.stack(list(metrics.values())))

    def read(self) -> dict[str, float]:
        """Return the means since the last reading, over the steps that were finite."""
        steps = torch.stack(self._steps).cpu()
        self._steps = []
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


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yield an event that a signal sets. A second Ctrl-C interrupts at once."""
    requested = threading.Event()

    def handle(number: int, frame: FrameType | None) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
