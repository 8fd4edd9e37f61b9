"""A SupDCL ResNet-50 step in bf16 against plain timm, and the speed that it keeps on image files.

    python benchmarks/training_supdcl.py DATA [--compile] [KEY=VALUE ...]

Plain timm takes the same two views through the same network, channels last, with cross-entropy and
fused SGD. Both get a batch that is on the device already. The last figure has the recipe's own
loader read DATA's files, repeated to fill 1000 classes: give it photographs of ImageNet's size.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice, repeat
from pathlib import Path
from statistics import median

import timm
import torch
from training_common import make_trainer, take_turns

import trunkhub
from trunkhub.core.hardware import resolve_device, training_state, usable_cores
from trunkhub_train import load_recipe
from trunkhub_train.engine.batches import Inputs, count_workers
from trunkhub_train.engine.trainer import Trainer

RECIPE = "supdcl2048-in1k"
CLASSES = 1000


def thousand_classes(images: trunkhub.ImageSet, count: int, root: Path) -> trunkhub.Dataset:
    def name(index: int) -> Path:
        return root / str(index % CLASSES) / f"{index}.jpg"

    for index in range(max(count, CLASSES)):
        name(index).parent.mkdir(exist_ok=True)
        if index < len(images):
            name(index).write_bytes(images.read(index))
        else:
            os.link(name(index % len(images)), name(index))
    return trunkhub.open_data(root)


def plain_timm(trainer: Trainer, inputs: Inputs) -> Callable[[Inputs], None]:
    recipe, device = trainer.plan.recipe, trainer.dist.device
    model = timm.create_model(recipe.arch, num_classes=CLASSES, **recipe.model_args)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True)
    forward = torch.compile(model) if recipe.compile else model
    views, labels = inputs.pixels.permute(0, 1, 4, 2, 3) / 255, inputs.targets[:, 0]

    def step(_: Inputs) -> None:
        with torch.autocast(device.type, torch.bfloat16):
            loss = sum(torch.nn.functional.cross_entropy(forward(view), labels) for view in views)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def run(step: Callable[[Inputs], object], batches: Iterator[Inputs], count: int) -> None:
    for inputs in islice(batches, count):
        step(inputs)


def measure(trainer: Trainer, batches: Iterator[Inputs], steps: int, rounds: int) -> None:
    device, images = trainer.dist.device, steps * trainer.plan.batch_size
    loaded = repeat(next(batches))
    plain = plain_timm(trainer, next(loaded))
    jobs = {
        "plain timm": lambda: run(plain, loaded, steps),
        "SupDCL": lambda: run(trainer.train_step, loaded, steps),
    }
    began = time.perf_counter()
    take_turns(jobs, 1, device)
    print(f"Warming up: {time.perf_counter() - began:.0f} s")
    speeds = {name: images / median(s) for name, s in take_turns(jobs, rounds, device).items()}
    # Back to back, and without the first round, which uses up what the workers have loaded ahead.
    fed = take_turns({"": lambda: run(trainer.train_step, batches, steps)}, rounds + 1, device)
    speeds["SupDCL on files"] = images * rounds / sum(fed[""][1:])
    for name, speed in speeds.items():
        print(f"{name}: {speed:.1f} images/s, each in two views")
    print(f"Ratio to plain timm: {speeds['SupDCL'] / speeds['plain timm']:.2f}x")
    print(f"Kept on files: {speeds['SupDCL on files'] / speeds['SupDCL']:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("overrides", nargs="*", help="of the recipe")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--steps", type=int, default=40, help="in a round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    settings = ["batch_size=256", "precision=bf16", f"compile={arguments.compile}"]
    overrides = [*settings, "validation.hold_out=0", *arguments.overrides]
    recipe, images = load_recipe(RECIPE, overrides), trunkhub.open_data(arguments.data).images
    device = resolve_device(recipe.device)
    with tempfile.TemporaryDirectory() as scratch, training_state(device):
        data = thousand_classes(images, recipe.batch_size * arguments.steps, Path(scratch))
        trainer, batches = make_trainer(RECIPE, overrides, data, device)
        pixels = median(i.width * i.height for i in map(images.image, range(min(99, len(images)))))
        print(
            f"{recipe.arch} at {recipe.image_size} px, batch {recipe.batch_size}, on {device}, "
            f"compile {recipe.compile}; {count_workers(recipe.workers, trainer.dist)} workers on "
            f"{usable_cores()} cores read {len(images)} images of about {pixels:.0f} pixels"
        )
        with closing(batches):  # or Python would wait for the workers as it exits
            measure(trainer, batches, arguments.steps, arguments.rounds)
