"""The training loop: restore, then step, validate and save until the plan is done."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from types import FrameType

from trunkhub.core.console import log, progress
from trunkhub.core.errors import InputError, TrunkhubError
from trunkhub_train.engine.batches import STOP_SIGNALS, Inputs, load
from trunkhub_train.engine.final_model import FinalModel, ValidationHistory, choose_final_model
from trunkhub_train.engine.meter import Meter
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.runs.checkpoints import load_newest, save_checkpoint
from trunkhub_train.runs.folder import RunFolder
from trunkhub_train.runs.metrics_logger import MetricsLogger
from trunkhub_train.runs.trackers import open_trackers

_SECONDS_BETWEEN_CHECKPOINTS = 300


class Loop:
    """Every rank runs this. Only the first touches the run folder."""

    def __init__(self, trainer: Trainer, run: RunFolder) -> None:
        self._trainer = trainer
        self._run = run
        self._plan = trainer.plan
        self._recipe = trainer.plan.recipe
        self._dist = trainer.dist
        self._monitor = Monitor(trainer)
        self._history = ValidationHistory()
        self._meter = Meter(trainer.plan.batch_size)
        self._logger: MetricsLogger | None = None
        self._skipped_steps = 0
        self._saved_at = time.monotonic()
        # The error of each unreadable image by its index: all ranks', and this rank's latest.
        self._unreadable: dict[int, str] = {}
        self._newly_unreadable: dict[int, str] = {}

    def run(self) -> FinalModel:
        """Train from the newest checkpoint to the last step."""
        self._restore()
        with self._logging_metrics():
            self._train()
        return choose_final_model(self._trainer, self._monitor, self._history)

    def _train(self) -> None:
        trainer = self._trainer
        plan = self._plan
        steps = range(trainer.step, plan.steps)
        with (
            stop_requests() as stop_request,
            closing(load(trainer.batches(), steps, self._recipe.workers, self._dist)) as batches,
            progress("Training", plan.steps, done=trainer.step) as advance,
        ):
            self._meter.restart_clock()
            for inputs in self._meter.timed(batches):
                self._step(inputs)
                advance()

                # A signal or the clock may reach one rank alone, and all have to act alike.
                stop, save = self._dist.any(stop_request.is_set(), self._checkpoint_is_due())
                if not (stop or save or self._log_is_due()):
                    continue

                metrics = self._training_metrics()
                advance(0, f"epoch {self._epoch:.1f}/{plan.epochs}  loss {metrics['loss']:.4g}")
                if self._validation_is_due():
                    if stop:  # Whoever sent the signal may not wait for the validation.
                        self._save()
                    metrics |= self._validate()
                    log.info("Epoch %d/%d: %s", self._epoch, plan.epochs, _summary(metrics))
                self._log(metrics)

                if stop or save:
                    self._save()
                if stop and trainer.step < plan.steps:
                    raise TrunkhubError(
                        f"stopped and saved at step {trainer.step} of {plan.steps}; "
                        "run the same command to resume"
                    )
                self._meter.restart_clock()

    def _restore(self) -> None:
        checkpoint = self._dist.on_rank_zero(lambda: load_newest(self._run.checkpoints))
        if checkpoint and "start" in checkpoint:
            self._history.pretrained = checkpoint["start"]
        elif self._recipe.init is not None:
            # The trainer still holds the pretrained weights, so this comes before loading.
            pretrained = self._monitor.measure_pretrained()
            scores = ", ".join(f"{key} {value:.1f}" for key, value in pretrained.items())
            log.info("Pretrained backbone: %s", scores or "too few images to measure")
            self._history.pretrained = pretrained
        if checkpoint:
            self._trainer.load_state_dict(checkpoint["trainer"])
            self._history.best = checkpoint["best"]
            self._unreadable = checkpoint["unreadable"]
            self._skipped_steps = int(self._trainer.scaler.skipped)
            log.info("Resuming from step %d of %d", self._trainer.step, self._plan.steps)

    def _step(self, inputs: Inputs) -> None:
        self._meter.add(self._trainer.train_step(inputs))
        self._newly_unreadable |= inputs.unreadable

    def _validate(self) -> dict[str, float]:
        """Return the model's metrics, and under `start/` those of the pretrained backbone."""
        model, head = self._trainer.evaluation_model()
        metrics = self._monitor.measure(model, head)
        self._history.add(self._trainer.step, metrics, model)
        return metrics | {f"start/{key}": value for key, value in self._history.pretrained.items()}

    def _save(self) -> None:
        state = {
            "trainer": self._trainer.state_dict(),
            "best": self._history.best,
            "start": self._history.pretrained,
            "unreadable": self._unreadable,
        }
        step = self._trainer.step
        self._dist.on_rank_zero(lambda: save_checkpoint(self._run.checkpoints, step, state))
        self._saved_at = time.monotonic()

    @property
    def _epoch(self) -> float:
        return self._trainer.step / self._plan.steps_per_epoch

    def _log_is_due(self) -> bool:
        step = self._trainer.step
        return step % self._plan.steps_per_epoch == 0 or step % self._recipe.log_every == 0

    def _validation_is_due(self) -> bool:
        step = self._trainer.step
        interval = self._plan.steps_per_epoch * (self._recipe.validation.every or 1)
        return step % interval == 0 or step == self._plan.steps

    def _checkpoint_is_due(self) -> bool:
        step = self._trainer.step
        if step == self._plan.steps:
            return True
        if self._recipe.checkpoint_every:
            return step % self._recipe.checkpoint_every == 0
        return time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS

    def _training_metrics(self) -> dict[str, float]:
        """Read the steps since the last line of the log, and stop if too many went wrong."""
        metrics = self._meter.read()
        self._check_skipped_steps()
        self._check_unreadable_images()
        return metrics | {
            "lr": self._trainer.lr,
            "skipped_steps": self._skipped_steps,
            "unreadable": len(self._unreadable),
        }

    def _check_skipped_steps(self) -> None:
        """Stop, without saving, if training no longer gets anywhere."""
        scaler = self._trainer.scaler
        step = self._trainer.step
        newly_skipped = int(scaler.skipped) - self._skipped_steps
        if not newly_skipped:
            return
        bad_terms = " and ".join(self._meter.not_finite)
        cause = f"{bad_terms or 'the gradient'} was not finite"

        # A short run may end before `max_bad_steps`. It has diverged if its second half was lost.
        streak = int(scaler.longest_streak)
        ended_badly = step == self._plan.steps and 2 * int(scaler.streak) >= step
        if streak >= self._recipe.max_bad_steps or ended_badly:
            self._dist.on_rank_zero(self._run.diverged.touch)
            raise TrunkhubError(
                f"{cause} for {streak} steps in a row by step {step}; "
                "resume with optimizer.clip=1 or precision=fp32, "
                "or start a new run with a lower optimizer.lr"
            )
        # float16 finds its loss scale by overflowing now and then, which is no cause for alarm.
        if bad_terms or not scaler.scales:
            log.warning("skipped %d steps because %s", newly_skipped, cause)
        self._skipped_steps += newly_skipped
        self._meter.not_finite = []

    def _check_unreadable_images(self) -> None:
        """Warn of each such image once, and save and stop if there are too many."""
        for errors_of_rank in self._dist.collect(self._newly_unreadable):
            for index in errors_of_rank.keys() - self._unreadable.keys():
                log.warning("%s; it is skipped", errors_of_rank[index])
            self._unreadable |= errors_of_rank
        self._newly_unreadable = {}

        fraction = self._recipe.max_unreadable
        total = len(self._plan.train)
        allowed = max(1, fraction * total) if fraction else 0
        if len(self._unreadable) > allowed:
            self._save()
            example = next(iter(self._unreadable.values()))
            raise InputError(
                f"{len(self._unreadable)} of {total} training images are unreadable, above "
                f"max_unreadable={fraction} ({example}); raise it to resume, "
                "or list them with 'trunkhub data check'"
            )

    @contextmanager
    def _logging_metrics(self) -> Iterator[None]:
        def open_logger() -> None:
            step = self._trainer.step
            trackers = open_trackers(self._recipe, self._run, step)
            self._logger = MetricsLogger(self._run.path, step, trackers)

        self._dist.on_rank_zero(open_logger)
        try:
            yield
            self._with_logger(MetricsLogger.draw)
        finally:
            if self._logger is not None:
                self._logger.close()

    def _log(self, metrics: dict[str, float]) -> None:
        self._with_logger(lambda logger: logger.write(self._trainer.step, self._epoch, metrics))

    def _with_logger(self, action: Callable[[MetricsLogger], None]) -> None:
        """Only the first rank has a logger. The others take part to learn if it fails."""

        def act() -> None:
            assert self._logger is not None
            action(self._logger)

        self._dist.on_rank_zero(act)


def _summary(metrics: dict[str, float]) -> str:
    """Word a validation in one line."""
    keys = ["train/top1", "val/top1"]
    if "start/train/knn" in metrics and "start/val/knn" not in metrics:
        keys += ["train/knn", "train/map"]  # Nothing else compares with the pretrained backbone.
    else:
        keys += ["val/knn"]

    parts = [f"loss {metrics['loss']:.4g}"]
    for key in keys:
        if key not in metrics:
            continue
        part = f"{key} {metrics[key]:.1f}"
        if f"start/{key}" in metrics:
            part += f" (pretrained {metrics[f'start/{key}']:.1f})"
        parts.append(part)
    parts.append(f"{metrics['images_per_second']:.0f} images/s")
    return ", ".join(parts)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yield an event that a signal sets. A second Ctrl-C interrupts at once."""
    requested = threading.Event()

    def handle(number: int, frame: FrameType | None) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    # Python lets only the main thread handle signals.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous_handlers = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
