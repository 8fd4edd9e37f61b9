"""An epoch of Barlow Twins on small images against a plain lightly script with the same network.

    python benchmarks/training_epoch.py CIFAR100 [--device cuda]

Target: 1.3x. The script gets images decoded in memory, as torchvision's CIFAR gives them, and the
better of its worker counts. trunkhub's time includes decoding, since each round starts afresh.
"""

import argparse
from functools import partial
from statistics import median

import timm
import torch
from lightly.loss import BarlowTwinsLoss
from lightly.models.modules import BarlowTwinsProjectionHead
from lightly.transforms import BYOLTransform, BYOLView1Transform, BYOLView2Transform
from training_common import make_trainer, take_turns

import trunkhub
from trunkhub.core.hardware import usable_cores
from trunkhub_train import load_recipe

# lightly's views for small images.
AUGMENT = {
    "scale": [0.08, 1],
    "jitter": 0.8,
    "saturation": 0.2,
    "hue": 0.1,
    "greyscale": 0.2,
    "solarize": [0, 0.2],
}
OVERRIDES = {"augment": AUGMENT, "epochs": 1, "validation.hold_out": 0}
RECIPE = load_recipe("barlow", OVERRIDES)


class Pairs(torch.utils.data.Dataset):
    def __init__(self, images: trunkhub.ImageSet) -> None:
        self.images = [images.image(index) for index in range(len(images))]
        views = (
            kind(input_size=32, gaussian_blur=0.0)
            for kind in (BYOLView1Transform, BYOLView2Transform)
        )
        self.transform = BYOLTransform(*views)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.transform(self.images[index])


def plain_script(pairs: Pairs, workers: int, device: torch.device) -> None:
    backbone = timm.create_model(RECIPE.arch, num_classes=0, **RECIPE.model_args)
    widths = RECIPE.method.projector_width, RECIPE.method.embedding_size
    head = BarlowTwinsProjectionHead(backbone.num_features, *widths)
    model, criterion = torch.nn.Sequential(backbone, head).to(device), BarlowTwinsLoss()
    optimizer = torch.optim.AdamW(model.parameters(), RECIPE.optimizer.lr)
    loader = torch.utils.data.DataLoader(
        pairs, RECIPE.batch_size, shuffle=True, drop_last=True, num_workers=workers
    )
    for first, second in loader:
        criterion(model(first.to(device)), model(second.to(device))).backward()
        optimizer.step()
        optimizer.zero_grad()


def ours(data: trunkhub.Dataset, device: torch.device) -> None:
    trainer, batches = make_trainer("barlow", OVERRIDES, data, device)
    for inputs in batches:
        trainer.train_step(inputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    data, device = trunkhub.open_data(arguments.data), arguments.device
    pairs = Pairs(data.split("train"))
    jobs = {"trunkhub": partial(ours, data, device)} | {
        f"lightly, {count} workers": partial(plain_script, pairs, count, device)
        for count in (0, usable_cores())
    }
    seconds = {
        name: median(each) for name, each in take_turns(jobs, arguments.rounds, device).items()
    }
    for name, value in seconds.items():
        print(f"{name}: {value:.1f} s")
    own = seconds.pop("trunkhub")
    print(f"Ratio to the faster lightly run: {min(seconds.values()) / own:.2f}x")
