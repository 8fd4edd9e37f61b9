"""TensorBoard and Weights & Biases, each an optional extra."""

import importlib.util
import os
from typing import Protocol

from trunkhub.core.errors import InputError, first_line
from trunkhub_train.recipes.schema import Recipe
from trunkhub_train.runs.folder import RunFolder


class Tracker(Protocol):
    def write(self, step: int, values: dict[str, float]) -> None: ...

    def close(self) -> None: ...


def check_trackers(recipe: Recipe) -> None:
    for name in recipe.trackers:
        if importlib.util.find_spec(name) is None:
            raise InputError(f"trackers lists {name}, which is missing; run: pip install {name}")


def open_trackers(recipe: Recipe, run: RunFolder, step: int) -> list[Tracker]:
    return [
        _TensorBoard(run, step) if name == "tensorboard" else _Wandb(run, recipe)
        for name in dict.fromkeys(recipe.trackers)
    ]


class _TensorBoard:
    def __init__(self, run: RunFolder, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        for key, value in values.items():
            self._writer.add_scalar(key, value, step)

    def close(self) -> None:
        self._writer.close()


class _Wandb:
    def __init__(self, run: RunFolder, recipe: Recipe) -> None:
        import wandb

        try:
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "trunkhub"),
                id=run.id,
                name=run.path.resolve().name,
                resume="allow",
                dir=str(run.path),
                config=recipe.model_dump(mode="json"),
            )
        except wandb.Error as error:
            raise InputError(
                f"cannot start W&B: {first_line(error)}; log in, or set WANDB_MODE=offline"
            ) from error
        # W&B's own step may not go back, as ours does after a resume.
        self._run.define_metric("*", step_metric="step")

    def write(self, step: int, values: dict[str, float]) -> None:
        self._run.log({"step": step, **values})

    def close(self) -> None:
        self._run.finish()
