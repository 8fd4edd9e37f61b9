"""A SupDCL step of ResNet-50 in bfloat16, and the speed that it keeps on image files.

Both sides get a batch that is on the device already. The last row has the recipe's own loader read
DATA's files, repeated to fill 1000 classes: give it photographs of ImageNet's size. OVERRIDES
change the recipe.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Annotated

import timm
import torch
import typer

from benchmarks.common.inputs import make_trainer
from benchmarks.common.report import Report
from benchmarks.common.timer import race, timed
from trunkhub import Dataset, ImageSet, open_data
from trunkhub.core.hardware import resolve_device, training_state
from trunkhub_train import load_recipe
from trunkhub_train.engine.batches import Inputs
from trunkhub_train.engine.trainer import Trainer

PEER = "Plain timm on the same two views, channels last, with cross-entropy and fused SGD."
TARGET = "90% of the peer's speed, and 90% of that kept on files."

_RECIPE = "supdcl2048-in1k"
_CLASSES = 1000


def thousand_classes(images: ImageSet, count: int, root: Path) -> Dataset:
    def file_of(row: int) -> Path:
        return root / str(row % _CLASSES) / f"{row}.jpg"

    for row in range(max(count, _CLASSES)):
        file_of(row).parent.mkdir(parents=True, exist_ok=True)
        if row < len(images):
            file_of(row).write_bytes(images.read(row))
        else:
            os.link(file_of(row % len(images)), file_of(row))
    return open_data(f"{root}::group=none")


def plain_timm(trainer: Trainer, inputs: Inputs) -> Callable[[Inputs], None]:
    recipe = trainer.plan.recipe
    device = trainer.dist.device
    model = timm.create_model(recipe.arch, num_classes=_CLASSES, **recipe.model_args)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True)
    forward = torch.compile(model) if recipe.compile else model
    views = inputs.pixels.permute(0, 1, 4, 2, 3) / 255  # (views, N, 3, H, W)
    labels = inputs.targets[:, 0]

    def step(_: Inputs) -> None:
        with torch.autocast(device.type, torch.bfloat16):
            loss = sum(torch.nn.functional.cross_entropy(forward(view), labels) for view in views)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def take_steps(step: Callable[[Inputs], object], batches: Iterator[Inputs], count: int) -> None:
    for inputs in islice(batches, count):
        step(inputs)


def images_a_second(
    trainer: Trainer, batches: Iterator[Inputs], steps: int, rounds: int
) -> dict[str, float]:
    on_device = repeat(next(batches))
    jobs = {
        "Plain timm": partial(take_steps, plain_timm(trainer, next(on_device)), on_device, steps),
        "SupDCL": partial(take_steps, trainer.train_step, on_device, steps),
    }
    seconds = race(jobs, rounds)

    take_steps(trainer.train_step, batches, steps)  # uses up what the workers have loaded ahead
    _, on_files = timed(partial(take_steps, trainer.train_step, batches, rounds * steps))
    seconds["SupDCL on files"] = on_files / rounds
    return {name: steps * trainer.plan.batch_size / taken for name, taken in seconds.items()}


def measure(
    report: Report,
    data: str,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    steps: int = 40,
    rounds: int = 3,
) -> None:
    changes = ["batch_size=256", "precision=bf16", "validation.hold_out=0", *(overrides or [])]
    recipe = load_recipe(_RECIPE, changes)
    device = resolve_device(recipe.device)
    count = recipe.batch_size * steps
    source = thousand_classes(open_data(data).images, count, report.scratch / "images")
    with training_state(device):
        trainer, batches = make_trainer(_RECIPE, changes, source, device)
        with closing(batches):  # or Python would wait for the workers as it exits
            speeds = images_a_second(trainer, batches, steps, rounds)
    for name, speed in speeds.items():
        report.add({"": name, "Images a second, each in two views": speed})
    report.check("step", speeds["SupDCL"] >= 0.9 * speeds["Plain timm"])
    report.check("files", speeds["SupDCL on files"] >= 0.9 * speeds["SupDCL"])
