"""GFLOPs of a step for each image, as SupDCL's table A3 counts them. Nothing is computed.

A multiply-add counts as two. Both views, forward and backward, with every loss are included.
"""

import math

import timm
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common.report import Report
from trunkhub_train import Recipe, load_recipe
from trunkhub_train.methods import Batch, Context
from trunkhub_train.methods.registry import method_class

PEER = "Barlow Twins with the same projector."
TARGET = "At the paper's 2048 dimensions, SupDCL adds under 1%."

BARLOW = {"name": "barlow", "embedding_size": 8192}
ROWS = {
    "Barlow Twins, 2048": {"method": BARLOW | {"embedding_size": 2048}},
    "SupDCL, 2048": {},
    "Barlow Twins, 8192": {"method": BARLOW},
    "SupDCL, 8192": {"method.embedding_size": 8192},
}
ARCHITECTURES = ["resnet50", "resnet101", "resnet152"]


def addmm_flops(_: object, left: torch.Size, right: torch.Size, **__: object) -> int:
    """torch counts `addmm`, but not its in-place form, which the losses' gradients use."""
    return 2 * math.prod(left) * right[1]


def gigaflops(recipe: Recipe, arch: str) -> float:
    images = recipe.batch_size
    side = recipe.image_size
    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.addmm_: addmm_flops})
    with FakeTensorMode(), counter:
        backbone = timm.create_model(arch, num_classes=0)
        context = Context(
            num_features=backbone.num_features,
            num_classes=1000,
            domains=(),
            image_size=side,
            stage_channels=(),
            autocast=None,
            backbone=backbone,
        )
        method = method_class(recipe.method.name)(recipe.method, context)
        views = tuple(backbone(torch.empty(images, 3, side, side)) for _ in range(method.views))
        labels = torch.zeros(images, dtype=torch.int64)
        unused = {"logits": labels, "stages": (), "domains": labels, "epoch": 0, "epochs": 1}
        sum(method(Batch(views=views, labels=labels, **unused)).values()).backward()
    return counter.get_total_flops() / images / 1e9


def measure(report: Report, arch: list[str] = ARCHITECTURES) -> None:
    counts = {}
    for method, overrides in ROWS.items():
        recipe = load_recipe("supdcl2048-in1k", overrides)
        counts[method] = {name: gigaflops(recipe, name) for name in arch}
        cells = {name: f"{count:.2f}" for name, count in counts[method].items()}
        report.add({"Method and embedding size": method, **cells})
    for name in arch:
        report.check(name, counts["SupDCL, 2048"][name] < 1.01 * counts["Barlow Twins, 2048"][name])
