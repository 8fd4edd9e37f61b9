"""Milliseconds that a loader's worker spends on a sample of the ImageNet recipes.

Each side goes from the stored JPEG to a uint8 batch in shared memory, and leaves normalising to the
device. PHOTOS are labelled full-size JPEGs. The pack is `data pack --size 256`.
"""

import io
from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from PIL import Image
from timm.data import FastCollateMixup, create_transform
from timm.data.loader import fast_collate
from torchvision import transforms

from benchmarks.common.inputs import only_training
from benchmarks.common.report import Report
from benchmarks.common.timer import cpu_clock, race
from benchmarks.peers.augmentation import MEAN, STD, torchvision_steps
from trunkhub.core.distributed import DistributedContext
from trunkhub.data import open_data, pack_data
from trunkhub.data.preprocessing import Preprocessing
from trunkhub_train import load_recipe
from trunkhub_train.engine.batches import Batches
from trunkhub_train.methods.registry import method_class
from trunkhub_train.recipes.plan import Plan, make_plan

PEER = "For SupDCL, Barlow Twins' pipeline in torchvision. For DeiT, timm's with its prefetcher."
TARGET = "At most 3 ms a sample, and less than the peer."

_SIZE = 224
_MIXED = {"mixup.alpha": 0.8, "mixup.cutmix_alpha": 1.0}
_RECIPES = {
    "SupDCL, two views": ("supdcl2048-in1k", {}),
    "DeiT": ("ce-deit-s-in1k", {}),
    "DeiT with Mixup and CutMix": ("ce-deit-s-in1k", _MIXED),
}


def with_trunkhub(plan: Plan) -> Callable[[], object]:
    preprocessing = Preprocessing(
        input_size=(3, _SIZE, _SIZE),
        interpolation="bicubic",
        crop_pct=1,
        crop_mode="center",
        mean=MEAN,
        std=STD,
    )
    method = method_class(plan.recipe.method.name)
    batches = Batches(plan, method, preprocessing, DistributedContext(torch.device("cpu")))
    steps = count()
    return lambda: batches[next(steps)].pixels.share_memory_()


def with_peer(plan: Plan) -> Callable[[], object]:
    augment = plan.recipe.augment
    if augment.randaugment:
        options = {"auto_augment": augment.randaugment, "interpolation": augment.interpolation}
        views = [create_transform(_SIZE, is_training=True, use_prefetcher=True, **options)]
    else:
        steps = (torchvision_steps(transforms, _SIZE, augment, view) for view in (0, 1))
        views = [transforms.Compose([*each, transforms.PILToTensor()]) for each in steps]
    mixup = plan.recipe.mixup
    collate = FastCollateMixup(mixup.alpha, mixup.cutmix_alpha) if mixup.alpha else fast_collate

    def make_batch() -> object:
        files = (io.BytesIO(plan.train.read(row)) for row in range(len(plan.train)))
        images = (Image.open(file).convert("RGB") for file in files)
        pixels, _ = collate([(view(image), 0) for image in images for view in views])
        return pixels.share_memory_()

    return make_batch


def measure(report: Report, photos: str, batch: int = 96, rounds: int = 9) -> None:
    torch.set_num_threads(1)
    source = open_data(photos)
    rows = np.linspace(0, len(source.images) - 1, batch, dtype=int)
    files = only_training(source, source.images.subset(rows))
    pack = open_data(pack_data(files, report.scratch / "pack", size=256))
    for title, (name, overrides) in _RECIPES.items():
        recipe = load_recipe(name, {"batch_size": batch, "validation.hold_out": 0} | overrides)
        row = {"Recipe": title}
        for kind, data in (("Files", files), ("Pack", pack)):
            plan = make_plan(recipe, only_training(data, data.images), 1)
            jobs = {"trunkhub": with_trunkhub(plan), "peer": with_peer(plan)}
            seconds = race(jobs, rounds, clock=cpu_clock)
            milliseconds = {side: 1000 * taken / batch for side, taken in seconds.items()}
            row |= {f"{kind}, {side}": taken for side, taken in milliseconds.items()}
            is_fast = milliseconds["trunkhub"] <= min(3, milliseconds["peer"])
            report.check(f"{title}: {kind}", is_fast)
        report.add(row)
