"""Time a whole ResNet-18 fine-tuning run against another checkout's, and beside a plain timm loop.

    git worktree add BEFORE 3b7a417
    python benchmarks/finetune_speed.py DATA --before BEFORE

Each trains on the even classes in float32. Targets: 1.8x sooner than BEFORE, within a point of its
mAP. The plain loop freezes the same blocks, and its rate counts its training steps alone.
"""

import argparse
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from timm.utils import freeze

import trunkhub
import trunkhub_eval
from trunkhub_train import load_recipe
from trunkhub_train.recipes.plan import Plan, make_plan

MODEL = "resnet18.a1_in1k"
OPTIONS = [f"init={MODEL}", "precision=fp32"]
LAYERS = ("hub", "export", "serving", "evaluation", "training", "cli")


def run(checkout: Path, data: str, out: Path) -> tuple[float, float]:
    """Return the command's seconds, and the fraction of its CPU time spent in the kernel."""
    paths = os.pathsep.join(str(checkout.resolve() / layer) for layer in LAYERS)
    command = [sys.executable, "-m", "trunkhub_cli", "train", "cdl-finetune", *OPTIONS]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [*command, "--data", data, "--out", out],
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    user, kernel = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
    return seconds, kernel / (user + kernel)


def plain_loop(plan: Plan, epochs: int) -> float:
    """Return the images a second of the loop that timm's quickstart leads to."""
    model = timm.create_model(MODEL, pretrained=True, num_classes=len(plan.data.classes))
    freeze(model, ["conv1", "bn1", "layer1", "layer2"])
    transform = create_transform(**resolve_model_data_config(model), is_training=True)

    def collate(rows: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        files = (io.BytesIO(plan.train.read(row)) for row in rows)
        images = [transform(Image.open(file).convert("RGB")) for file in files]
        return torch.stack(images), torch.tensor(plan.train.labels[rows])

    loader = torch.utils.data.DataLoader(
        range(len(plan.train)), plan.batch_size, shuffle=True, drop_last=True, collate_fn=collate
    )
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    start = time.perf_counter()
    for _ in range(epochs):
        for images, labels in loader:
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
    return epochs * len(loader) * plan.batch_size / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--before", type=Path, required=True, help="a checkout to compare with")
    options = parser.parse_args()
    seen, unseen = (f"{options.data}::classes={first}::2" for first in (0, 1))
    plan = make_plan(load_recipe("cdl-finetune", OPTIONS), trunkhub.open_data(seen), 1)
    print("| Run | Seconds | Images a second | In the kernel | Seen mAP | Unseen mAP |")
    print(f"| A plain timm loop | | {plain_loop(plan, epochs=1):.1f} | | | |", flush=True)
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, checkout in (("Before", options.before), ("Now", Path(__file__).parents[1])):
            out = Path(scratch, name)
            seconds, kernel = run(checkout, seen, out)
            times.append(seconds)
            maps = (trunkhub_eval.retrieval(out, data).metrics["map"] for data in (seen, unseen))
            scores = " | ".join(f"{value:.1f}" for value in maps)
            rate = plan.steps * plan.batch_size / seconds
            print(f"| {name} | {seconds:.0f} | {rate:.1f} | {kernel:.0%} | {scores} |", flush=True)
    print(f"{times[0] / times[1]:.2f}x sooner")


if __name__ == "__main__":
    main()
