"""Time the loading of a cached model against timm. The target is at most 1.10 times timm's time.

    python benchmarks/hub_loading.py resnet50 vit_small_patch16_224 RUN hf-hub:OWNER/NAME

A bare architecture is saved with random weights first. Those, like every model that trunkhub made,
have a recorded hash: trunkhub verifies it on each load, and timm does not.
"""

import argparse
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch

import trunkhub
from trunkhub.models.resolver import resolve_model


def saved(model: str, scratch: Path) -> str:
    """Return a name that both libraries load."""
    ref = resolve_model(model)
    if ref.kind != "timm" or "." in model:
        return ref.timm_name
    torch.save(timm.create_model(model).state_dict(), scratch / "random.pth")
    folder = trunkhub.import_checkpoint(
        scratch / "random.pth", scratch / model, arch=model, head=True
    )
    return f"local-dir:{folder}"


def in_a_new_process(library: str, name: str) -> None:
    code = f"import {library}; {library}.create_model({name!r}, pretrained=True)"
    subprocess.run([sys.executable, "-c", code], check=True)


def compare(
    label: str, theirs: Callable[[], object], ours: Callable[[], object], rounds: int
) -> None:
    """Alternate the two, and print their median times and the median of the rounds' ratios."""
    seconds: dict[object, list[float]] = {theirs: [], ours: []}
    for round_ in range(rounds):
        for load in (theirs, ours) if round_ % 2 else (ours, theirs):
            gc.collect()
            start = time.perf_counter()
            load()
            seconds[load].append(time.perf_counter() - start)
    ratio = statistics.median(b / a for a, b in zip(seconds[theirs], seconds[ours], strict=True))
    medians = [f"{1000 * statistics.median(times):.0f} ms" for times in seconds.values()]
    print(f"| {label} | {' | '.join(medians)} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--processes", type=int, default=0, help="rounds that include the imports")
    options = parser.parse_args()
    print("| Model | timm | trunkhub | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for model in options.models:
            name = saved(model, Path(scratch))
            loads = [partial(library.create_model, name, True) for library in (timm, trunkhub)]
            for load in loads:  # fills the caches
                load()
            compare(model, *loads, options.rounds)
            if options.processes:
                loads = [
                    partial(in_a_new_process, library, name) for library in ("timm", "trunkhub")
                ]
                compare(f"{model}, in a new process", *loads, options.processes)


if __name__ == "__main__":
    main()
