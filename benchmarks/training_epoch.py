"""An epoch of Barlow Twins on small images, such as CIFAR-100's.

The peer gets images decoded in memory, as torchvision's CIFAR gives them, and the better of two
numbers of workers. trunkhub's time includes decoding.
"""

from functools import partial

import timm
import torch
from lightly.loss import BarlowTwinsLoss
from lightly.models.modules import BarlowTwinsProjectionHead
from lightly.transforms import BYOLTransform, BYOLView1Transform, BYOLView2Transform

from benchmarks.common.inputs import make_trainer
from benchmarks.common.report import Report
from benchmarks.common.timer import race
from trunkhub import Dataset, ImageSet, open_data
from trunkhub.core.hardware import usable_cores
from trunkhub_train import load_recipe

PEER = "A plain lightly script with the same network."
TARGET = "1.3 times its speed."

# lightly's views for small images.
_AUGMENT = {
    "scale": [0.08, 1],
    "jitter": 0.8,
    "saturation": 0.2,
    "hue": 0.1,
    "greyscale": 0.2,
    "solarize": [0, 0.2],
}
_OVERRIDES = {"augment": _AUGMENT, "epochs": 1, "validation.hold_out": 0}


class Pairs(torch.utils.data.Dataset):
    def __init__(self, images: ImageSet) -> None:
        self.images = [images.image(index) for index in range(len(images))]
        self.transform = BYOLTransform(
            BYOLView1Transform(input_size=32, gaussian_blur=0.0),
            BYOLView2Transform(input_size=32, gaussian_blur=0.0),
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.transform(self.images[index])


def with_lightly(pairs: Pairs, workers: int, device: torch.device) -> None:
    recipe = load_recipe("barlow", _OVERRIDES)
    backbone = timm.create_model(recipe.arch, num_classes=0, **recipe.model_args)
    head = BarlowTwinsProjectionHead(
        backbone.num_features, recipe.method.projector_width, recipe.method.embedding_size
    )
    model = torch.nn.Sequential(backbone, head).to(device)
    criterion = BarlowTwinsLoss()
    optimizer = torch.optim.AdamW(model.parameters(), recipe.optimizer.lr)
    batch_size = min(recipe.batch_size, len(pairs))
    loader = torch.utils.data.DataLoader(
        pairs, batch_size, shuffle=True, drop_last=True, num_workers=workers
    )
    for first, second in loader:
        criterion(model(first.to(device)), model(second.to(device))).backward()
        optimizer.step()
        optimizer.zero_grad()


def with_trunkhub(data: Dataset, device: torch.device) -> None:
    trainer, batches = make_trainer("barlow", _OVERRIDES, data, device)
    for inputs in batches:
        trainer.train_step(inputs)


def measure(report: Report, data: str, device: str = "cpu", rounds: int = 2) -> None:
    source = open_data(data)
    pairs = Pairs(source.split("train"))
    jobs = {
        "ours": partial(with_trunkhub, source, torch.device(device)),
        "no workers": partial(with_lightly, pairs, 0, torch.device(device)),
        "workers": partial(with_lightly, pairs, usable_cores(), torch.device(device)),
    }
    seconds = race(jobs, rounds, warm_up=False)
    theirs = min(seconds["no workers"], seconds["workers"])
    ratio = theirs / seconds["ours"]
    report.add(
        {"Images": len(pairs), "lightly, s": theirs, "trunkhub, s": seconds["ours"], "Ratio": ratio}
    )
    report.check("speed", ratio >= 1.3)
