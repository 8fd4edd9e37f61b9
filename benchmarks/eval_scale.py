"""Evaluating 200,000 files of 5,000 classes.

The images are noisy copies of a random pattern for each class, at 28 px. The default model is the
smallest that we have, which leaves the cache the least to save.
"""

import os
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common.report import Report
from benchmarks.common.timer import run_trunkhub

PEER = "The first evaluation, for its repeat."
TARGET = "A repeat takes at most a fifth of the time, and the linear probe at most 5 GB."

_IMAGES_A_CLASS = 40


def write_images(folder: Path, classes: int) -> None:
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        pattern = rng.uniform(0, 255, (7, 7)).repeat(4, axis=0).repeat(4, axis=1)
        for number, pixels in enumerate(rng.normal(pattern, 20, (_IMAGES_A_CLASS, 28, 28))):
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(folder / str(label) / f"{number}.png", compress_level=0)


def measure(report: Report, model: str = "resnet18.ce_fashion_mnist", classes: int = 5000) -> None:
    images = report.scratch / "images"
    if not images.exists():
        write_images(images, classes)
        time.sleep(3)  # the hash of a file that has just been written is not kept
    shutil.rmtree(report.scratch / "cache", ignore_errors=True)
    os.environ["TRUNKHUB_CACHE"] = str(report.scratch / "cache")

    data = f"{images}::group=none"  # or each class would be taken for one object
    first = run_trunkhub("eval", "knn", model, "--data", data)
    repeat = run_trunkhub("eval", "knn", model, "--data", data)
    linear = run_trunkhub("eval", "linear", model, "--data", data)
    report.add(
        {
            "First `eval knn`, s": first.seconds,
            "Its repeat, s": repeat.seconds,
            "Peak of `eval linear`, MB": linear.megabytes,
        }
    )
    report.check("repeat", repeat.seconds <= first.seconds / 5)
    report.check("memory", linear.megabytes <= 5000)
