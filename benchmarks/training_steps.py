"""Whole training steps on ResNet-50 at 224 px, batch 64, with 1000 classes and a loaded batch.

    python benchmarks/training_steps.py [--device cuda] [--rounds 3]

Targets: SupDCL within 5% of Barlow Twins with the same projector; CDL within 1% of cross-entropy.
Steps vary by more than 1%, so the last column is a finer measure: the same steps without the
backbone's pass give the extra time, which is set against the baseline's whole step.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import torch
from training_common import make_trainer, take_turns

import trunkhub
from trunkhub.models.features import EncoderOutput

BARLOW = {"method": {"name": "barlow", "embedding_size": 2048, "decorr": 0.02}}
GROUPS = [
    {"Barlow Twins": ("supdcl2048-in1k", BARLOW), "SupDCL": ("supdcl2048-in1k", {})},
    {
        "Cross-entropy": ("ce-resnet50-in1k", {}),
        "CDL_uni": ("cdl-uni-resnet50-in1k", {}),
        "CDL_self": ("cdl-self-resnet50-in1k", {}),
    },
]


def thousand_classes(root: Path) -> trunkhub.Dataset:
    sample = trunkhub.open_data("sample").images
    for index in range(1000):
        (root / str(index)).mkdir()
        (root / str(index) / "0.png").write_bytes(sample.read(index))
    return trunkhub.open_data(root)


def compare(group: dict, data: trunkhub.Dataset, arguments: argparse.Namespace) -> None:
    device, trainers, jobs = arguments.device, [], {}
    common = {"batch_size": 64, "image_size": arguments.image_size}
    for name, (recipe, overrides) in group.items():
        trainer, batches = make_trainer(recipe, overrides | common, data, device)
        trainers.append(trainer)
        jobs[name] = partial(trainer.train_step, next(batches))
    take_turns(jobs if device.type == "cuda" else dict([*jobs.items()][:1]), 1, device)  # warm up
    whole = take_turns(jobs, arguments.rounds, device)
    for trainer in trainers:
        features = torch.randn(trainer.method.views, 64, 2048, device=device, requires_grad=True)
        trainer.encoder.forward = lambda _, features=features: EncoderOutput(tuple(features))
    heads = take_turns(jobs, 15, device)
    baseline = next(iter(group))
    step = median(whole[baseline])
    for name, seconds in whole.items():
        extra = (median(heads[name]) - median(heads[baseline])) / step
        spread = f"{median(seconds):.3g} ({min(seconds):.3g} to {max(seconds):.3g})"
        print(f"| {name} | {spread} | {median(seconds) / step:.3f} | {extra:+.2%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--image-size", type=int, default=224)
    arguments = parser.parse_args()
    print("| Method | Step, s (range) | Ratio | Extra time outside the backbone |")
    print("|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as scratch:
        data = thousand_classes(Path(scratch))
        for group in GROUPS:
            compare(group, data, arguments)
