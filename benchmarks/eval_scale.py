"""Evaluate 200,000 files of 5,000 classes, on an otherwise idle machine.

    python benchmarks/eval_scale.py knn SCRATCH       # target: a repeat takes a fifth at most
    python benchmarks/eval_scale.py linear SCRATCH    # target: 5 GB at most

The images are noisy copies of a random pattern for each class, at 28 px. The default model is the
smallest that we have, which leaves the cache the least to save.
"""

import argparse
import os
import shutil
import time
from pathlib import Path

import numpy as np
from measuring import timed
from PIL import Image


def write_images(folder: Path, classes: int = 5000, each: int = 40) -> None:
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        pattern = rng.uniform(0, 255, (7, 7)).repeat(4, axis=0).repeat(4, axis=1)
        for number, pixels in enumerate(rng.normal(pattern, 20, (each, 28, 28))):
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(folder / str(label) / f"{number}.png", compress_level=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", choices=["knn", "linear"])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--model", default="resnet18.ce_fashion_mnist")
    options = parser.parse_args()
    data, cache = options.scratch / "images", options.scratch / "cache"
    if not data.exists():
        write_images(options.scratch / "unfinished")
        (options.scratch / "unfinished").rename(data)
        time.sleep(3)  # the hash of a file that has just been written is not kept
    os.environ["TRUNKHUB_CACHE"] = str(cache)
    command = ["-m", "trunkhub_cli", "eval", options.protocol, options.model, "--data", data]
    if options.protocol == "linear":
        timed("linear", *command)
        return
    shutil.rmtree(cache, ignore_errors=True)
    first, again = timed("first", *command), timed("repeated", *command)
    print(f"the repeat takes {again / first:.2f} of the first")


if __name__ == "__main__":
    main()
