"""Time the making of views with and without each decoding shortcut, on one core.

    python benchmarks/data_shortcuts.py --photos IMAGENET_SAMPLE --small CIFAR100

The shortcuts are decoding a JPEG only down to the last row that a crop needs, and keeping a
small-image set decoded in memory. Each has to save 5% of CPU time to be worth its code. A round
runs both ways on the same batch, in alternating order; the median of the rounds' ratios counts.
"""

import argparse
import time
from contextlib import AbstractContextManager, nullcontext
from unittest.mock import patch

import numpy as np
import torch

from trunkhub.data import Augment, ImageSet, Views, open_data
from trunkhub.data.augment.photos import Photo

BATCH = 100
BARLOW_TWINS = Augment(jitter=0.8, greyscale=0.2, blur=(1.0, 0.1), solarize=(0.0, 0.2))


def compare(views: Views, disabled: AbstractContextManager[object], rounds: int) -> str:
    """Return table cells: the time with a shortcut, and the ratio of the time without it."""
    indices = np.arange(BATCH)
    views(indices, 0)  # warms up, and fills the memory of a small-image set
    seconds = np.empty((2, rounds))
    for epoch in range(rounds):
        for without in (epoch % 2, 1 - epoch % 2):
            with disabled if without else nullcontext():
                start = time.process_time()
                views(indices, epoch)
                seconds[without, epoch] = time.process_time() - start
    low, median, high = np.percentile(seconds[1] / seconds[0], (25, 50, 75))
    return f"{1000 * np.median(seconds[0]):.0f} | {median:.3f} | {low:.2f} to {high:.2f}"


def first_batch(data: str) -> ImageSet:
    images = open_data(data).images
    return images.subset(np.arange(BATCH) % len(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", required=True, help="DATA with full-size JPEGs")
    parser.add_argument("--small", required=True, help="DATA with 32 px images")
    parser.add_argument("--rounds", type=int, default=40)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    photos = first_batch(arguments.photos)
    one = Views(photos, size=224, augment=Augment(), count=1, seed=0)
    two = Views(photos, size=224, augment=BARLOW_TWINS, count=2, seed=0)
    small = Views(first_batch(arguments.small), size=32, augment=BARLOW_TWINS, count=2, seed=0)
    whole_jpegs = patch.object(Photo, "_top_rows", lambda *_: None)
    print(f"| Shortcut | Views | With, ms for {BATCH} images | Without / with | Quartiles |")
    print("|---" * 5 + "|")
    for title, views, disabled in (
        ("Top rows of a JPEG | One at 224 px", one, whole_jpegs),
        ("Top rows of a JPEG | Two at 224 px", two, whole_jpegs),
        ("Decoded in memory | Two at 32 px", small, patch.object(small, "_memory", None)),
    ):
        print(f"| {title} | {compare(views, disabled, arguments.rounds)} |", flush=True)


if __name__ == "__main__":
    main()
