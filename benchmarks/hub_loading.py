"""The time to load a cached model, imports not counted.

A bare architecture is saved with random weights first. Those, like every model that trunkhub made,
have a recorded hash: trunkhub verifies it on each load, and timm does not.
"""

from functools import partial
from pathlib import Path

import timm
import torch

import trunkhub
from benchmarks.common.report import Report
from benchmarks.common.timer import race
from trunkhub.models.resolver import resolve_model

PEER = "`timm.create_model`."
TARGET = "At most 1.1 times timm's time."


def name_for_both(model: str, scratch: Path) -> str:
    ref = resolve_model(model)
    is_bare_architecture = ref.kind == "timm" and "." not in model
    if not is_bare_architecture:
        return ref.timm_name
    checkpoint = scratch / "random.pth"
    torch.save(timm.create_model(model).state_dict(), checkpoint)
    folder = trunkhub.import_checkpoint(checkpoint, scratch / model, arch=model, head=True)
    return f"local-dir:{folder}"


def measure(report: Report, models: list[str], rounds: int = 21) -> None:
    for model in models:
        name = name_for_both(model, report.scratch)
        jobs = {
            "timm": partial(timm.create_model, name, pretrained=True),
            "trunkhub": partial(trunkhub.create_model, name, pretrained=True),
        }
        seconds = race(jobs, rounds)
        report.add({"Model": model} | {f"{side}, ms": 1000 * seconds[side] for side in jobs})
        report.check(model, seconds["trunkhub"] <= 1.1 * seconds["timm"])
