"""Time what a loader worker spends on a sample of the ImageNet recipes, on one core.

    python benchmarks/data_loader.py --photos IMAGENET_SAMPLE

Each side goes from the stored JPEG to a uint8 batch in shared memory, as a worker hands it over;
normalising is left to the device. SupDCL's peer is Barlow Twins' pipeline in torchvision, and
DeiT's is timm's with its prefetcher, which also leaves Random Erasing to the device. The pack is
`data pack --size 256`, and the peer reads it too. Rounds alternate; medians count.
"""

import argparse
import io
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from data_views import MEAN, STD, Pipeline, compare, torchvision_view
from PIL import Image
from timm.data import FastCollateMixup, create_transform
from timm.data.loader import fast_collate
from torchvision import transforms

from trunkhub.core.distributed import DistributedContext
from trunkhub.data import Dataset, open_data, pack_data
from trunkhub.data.preprocessing import Preprocessing
from trunkhub_train import load_recipe
from trunkhub_train.engine.batches import Batches
from trunkhub_train.methods.registry import method_class
from trunkhub_train.recipes.plan import Plan, make_plan

TARGET_MS = 3
SIZE, BATCH = 224, 96
MIXED = {"mixup.alpha": 0.8, "mixup.cutmix_alpha": 1.0}
RECIPES = {
    "SupDCL, two views": ("supdcl2048-in1k", {}),
    "DeiT": ("ce-deit-s-in1k", {}),
    "DeiT with Mixup and CutMix": ("ce-deit-s-in1k", MIXED),
}


def plan_for(name: str, overrides: dict[str, float], data: Dataset) -> Plan:
    recipe = load_recipe(name, {"batch_size": BATCH, "validation.hold_out": 0} | overrides)
    return make_plan(recipe, replace(data, splits={"train": data.images}), 1)


def ours(plan: Plan) -> Pipeline:
    like = Preprocessing(
        input_size=(3, SIZE, SIZE),
        interpolation="bicubic",
        crop_pct=1,
        crop_mode="center",
        mean=MEAN,
        std=STD,
    )
    method, alone = method_class(plan.recipe.method.name), DistributedContext(torch.device("cpu"))
    batches = Batches(plan, method, like, alone)
    return lambda indices, epoch: batches[epoch * plan.steps_per_epoch].pixels.share_memory_()


def peer(plan: Plan) -> Pipeline:
    augment, mixup = plan.recipe.augment, plan.recipe.mixup
    if augment.randaugment:
        options = {"auto_augment": augment.randaugment, "interpolation": augment.interpolation}
        views = [create_transform(SIZE, is_training=True, use_prefetcher=True, **options)]
    else:
        steps = (torchvision_view(transforms, SIZE, augment, view).transforms for view in (0, 1))
        views = [transforms.Compose([*each[:-2], transforms.PILToTensor()]) for each in steps]
    collate = FastCollateMixup(mixup.alpha, mixup.cutmix_alpha) if mixup.alpha else fast_collate

    def run(indices: np.ndarray, epoch: int) -> torch.Tensor:
        images = (Image.open(io.BytesIO(plan.train.read(i))).convert("RGB") for i in indices)
        samples = [(view(image), 0) for image in images for view in views]
        return collate(samples)[0].share_memory_()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", required=True, help="labelled DATA with full-size JPEGs")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    files = open_data(arguments.photos)
    files = replace(files, splits={"train": files.images.subset(np.arange(BATCH))})
    print("| Recipe | Source | trunkhub, ms | Peer, ms | Ratio | Target, ms |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        packed = open_data(pack_data(files, Path(scratch, "pack"), size=256))
        for title, recipe in RECIPES.items():
            for source, data in (("JPEG files", files), ("Pack", packed)):
                plan = plan_for(*recipe, data)
                pipelines = {"ours": ours(plan), "peer": peer(plan)}
                own, other = compare(pipelines, BATCH, BATCH, arguments.rounds).values()
                cells = f"{1000 / own:.2f} | {1000 / other:.2f} | {own / other:.1f} | {TARGET_MS}"
                print(f"| {title} | {source} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
