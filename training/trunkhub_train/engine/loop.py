"""The loop: restore, then step, log, validate and save until the plan is done."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from trunkhub.console import Advance, log, progress
from trunkhub.errors import InputError, TrunkhubError
from trunkhub_train.engine.batches import Batches, load
from trunkhub_train.engine.meter import Meter
from trunkhub_train.engine.monitor import Monitor
from trunkhub_train.engine.stopping import stop_requests
from trunkhub_train.engine.trainer import Trainer
from trunkhub_train.runs.checkpoints import load_newest, save_checkpoint
from trunkhub_train.runs.folder import RunFolder
from trunkhub_train.runs.journal import Journal
from trunkhub_train.runs.release import release
from trunkhub_train.runs.trackers import open_trackers

_SECONDS_BETWEEN_CHECKPOINTS = 300


class Loop:
    """Every rank runs this. Only the first touches the run folder."""

    def __init__(self, trainer: Trainer, run: RunFolder) -> None:
        self._trainer, self._run = trainer, run
        self._plan, self._recipe, self._world = trainer.plan, trainer.plan.recipe, trainer.world
        self._monitor, self._meter = Monitor(trainer), Meter(trainer.plan.batch_size)
        self._journal: Journal | None = None
        self._unreadable: dict[int, str] = {}
        self._newly_unreadable: dict[int, str] = {}
        self._skipped, self._saved_at = 0, time.monotonic()

    def run(self) -> None:
        self._restore()
        self._world.on_leader(self._open_journal)
        try:
            self._train()
            self._record(Journal.draw)
        finally:
            if self._journal is not None:
                self._journal.close()
        weights = self._monitor.weights_to_release()
        self._world.on_leader(lambda: release(self._trainer, weights, self._run))

    def _train(self) -> None:
        trainer, plan, recipe = self._trainer, self._plan, self._recipe
        batches = Batches(plan, type(trainer.method), trainer.backbone.image_size, self._world)
        stream = load(batches, range(trainer.step, plan.steps), recipe.workers, self._world)
        bar = progress("Training", plan.steps, done=trainer.step)
        with stop_requests() as requested, closing(stream), bar as advance:
            self._meter.restart_clock()
            for inputs in self._meter.timed(stream):
                self._meter.add(trainer.train_step(inputs))
                self._newly_unreadable |= inputs.unreadable
                advance()
                stop, save = self._world.any(requested.is_set(), self._checkpoint_is_due())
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
        values = self._meter.read() | {"lr": trainer.rate}
        values |= {"skipped_steps": self._count_skipped(), "unreadable": self._count_unreadable()}
        advance(0, f"epoch {epoch:.1f}/{plan.epochs}  loss {values['loss']:.4g}")
        every = plan.steps_per_epoch * (self._recipe.validation.every or 1)
        if trainer.step % every == 0 or trainer.step == plan.steps:
            if stopping:  # whoever sent the signal may not wait for the validation
                self._save()
            values |= self._monitor.measure()
            log.info("Epoch %d/%d: %s", epoch, plan.epochs, _summary(values))
        self._record(lambda journal: journal.write(trainer.step, epoch, values))

    def _count_skipped(self) -> int:
        """Stop, without saving, if training no longer gets anywhere."""
        guard, trainer = self._trainer.guard, self._trainer
        skipped, streak = int(guard.skipped), int(guard.longest_streak)
        if skipped == self._skipped:
            return skipped
        terms = " and ".join(self._meter.not_finite)
        cause = f"{terms} was not finite" if terms else "the gradient was not finite"
        spoilt = trainer.step == self._plan.steps and 2 * int(guard.streak) >= trainer.step
        if streak >= self._recipe.max_bad_steps or spoilt:
            self._world.on_leader(self._run.diverged.touch)
            raise TrunkhubError(
                f"{cause} for {streak} steps in a row by step {trainer.step}; "
                "resume with optimizer.clip=1 or precision=fp32, "
                "or start a new run with a lower optimizer.lr"
            )
        if terms or not guard.scales:  # float16 finds its scale by overflowing now and then
            log.warning("skipped %d steps because %s", skipped - self._skipped, cause)
        self._skipped, self._meter.not_finite = skipped, []
        return skipped

    def _count_unreadable(self) -> int:
        for found in self._world.collect(self._newly_unreadable):
            for index in found.keys() - self._unreadable.keys():
                log.warning("%s; it is skipped", found[index])
            self._unreadable |= found
        self._newly_unreadable = {}
        count, share, total = (
            len(self._unreadable),
            self._recipe.max_unreadable,
            len(self._plan.train),
        )
        if count > (max(1, share * total) if share else 0):
            self._save()
            raise InputError(
                f"{count} of {total} training images are unreadable, above max_unreadable={share} "
                f"({next(iter(self._unreadable.values()))}); raise it to resume, "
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
            "unreadable": self._unreadable,
        }
        step = self._trainer.step
        self._world.on_leader(lambda: save_checkpoint(self._run.checkpoints, step, state))
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        if state := self._world.on_leader(lambda: load_newest(self._run.checkpoints)):
            self._trainer.load_state_dict(state["trainer"])
            self._monitor.best, self._unreadable = state["best"], state["unreadable"]
            self._skipped = int(self._trainer.guard.skipped)
            log.info("Resuming from step %d of %d", self._trainer.step, self._plan.steps)

    def _open_journal(self) -> None:
        step = self._trainer.step
        self._journal = Journal(self._run.path, step, open_trackers(self._recipe, self._run, step))

    def _record(self, action: Callable[[Journal], Any]) -> None:
        self._world.on_leader(lambda: self._journal and action(self._journal))


def _summary(values: dict[str, float]) -> str:
    shown = {"loss": ".4g", "train/top1": ".1f", "val/top1": ".1f", "val/knn": ".1f"}
    parts = [f"{key} {values[key]:{form}}" for key, form in shown.items() if key in values]
    return ", ".join([*parts, f"{values['images_per_second']:.0f} images/s"])
