"""Images a second of augmentation on one core, from the stored image to the normalised batch.

Two views use Barlow Twins' recipe, and one view a resized crop and a flip. PHOTOS are full-size
JPEGs. SMALL has 32 px images, which both sides keep decoded, as torchvision's CIFAR does.
"""

import io
from collections.abc import Callable
from itertools import count
from types import ModuleType

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from benchmarks.common.report import Report
from benchmarks.common.timer import cpu_clock, race
from benchmarks.peers.augmentation import MEAN, STD, torchvision_steps
from trunkhub.data import Augment, ImageSet, Views, open_data
from trunkhub.data.normalise import normalise

PEER = "The faster of torchvision's two interfaces."
TARGET = "3.5 times its speed for two views, 1.8 times for one, and 8 times at 32 px."

BARLOW_TWINS = Augment(jitter=0.8, greyscale=0.2, blur=(1.0, 0.1), solarize=(0.0, 0.2))


def with_torchvision(
    api: ModuleType, images: ImageSet, size: int, augment: Augment, views: int
) -> Callable[[], object]:
    to_tensor = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    pipelines = [
        transforms.Compose(torchvision_steps(api, size, augment, view) + to_tensor)
        for view in range(views)
    ]
    decoded = [np.asarray(images.image(row)) for row in range(len(images))] if size <= 64 else []

    def load(row: int) -> Image.Image:
        if decoded:
            return Image.fromarray(decoded[row])
        return Image.open(io.BytesIO(images.read(row))).convert("RGB")

    def make_batch() -> object:
        loaded = map(load, range(len(images)))
        samples = [[pipeline(image) for pipeline in pipelines] for image in loaded]
        return torch.utils.data.default_collate(samples)

    return make_batch


def with_trunkhub(
    images: ImageSet, size: int, augment: Augment, views: int
) -> Callable[[], object]:
    make_views = Views(images, size=size, augment=augment, count=views, seed=0)
    epochs = count()

    def make_batch() -> object:
        pixels = make_views(np.arange(len(images)), next(epochs)).pixels
        return normalise(torch.from_numpy(pixels), MEAN, STD)

    return make_batch


def measure(report: Report, photos: str, small: str, batch: int = 100, rounds: int = 9) -> None:
    torch.set_num_threads(1)
    cases = (
        ("Two at 224 px", photos, 224, BARLOW_TWINS, 2, 3.5),
        ("One at 224 px, bicubic", photos, 224, Augment(), 1, 1.8),
        ("One at 224 px, bilinear", photos, 224, Augment(interpolation="bilinear"), 1, 1.8),
        ("Two at 32 px", small, 32, BARLOW_TWINS, 2, 8),
    )
    for title, data, size, augment, views, least_ratio in cases:
        images = open_data(data).images
        images = images.subset(np.arange(min(len(images), batch)))
        jobs = {
            "ours": with_trunkhub(images, size, augment, views),
            "v1": with_torchvision(transforms, images, size, augment, views),
            "v2": with_torchvision(v2, images, size, augment, views),
        }
        seconds = race(jobs, rounds, clock=cpu_clock)
        ours = len(images) / seconds["ours"]
        theirs = len(images) / min(seconds["v1"], seconds["v2"])
        report.add(
            {"Views": title, "trunkhub": ours, "torchvision": theirs, "Ratio": ours / theirs}
        )
        report.check(title, ours / theirs >= least_ratio)
