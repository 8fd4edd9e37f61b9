"""What SupDCL and CDL add to a step of ResNet-50 at 224 px, with 1000 classes.

Whole steps vary by more than that. So the same steps are timed again without the backbone's pass,
and their extra time is set against the baseline's whole step.
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common.inputs import make_trainer
from benchmarks.common.report import Report
from benchmarks.common.timer import race
from trunkhub import Dataset, open_data
from trunkhub.models.features import EncoderOutput

PEER = "Barlow Twins with the same projector for SupDCL, and cross-entropy for CDL."
TARGET = "SupDCL adds at most 5%, and CDL at most 1%."

_BARLOW_TWINS = {"method": {"name": "barlow", "embedding_size": 2048, "decorr": 0.02}}
_TWO_VIEWS = {"Barlow Twins": ("supdcl2048-in1k", _BARLOW_TWINS), "SupDCL": ("supdcl2048-in1k", {})}
_ONE_VIEW = {
    "Cross-entropy": ("ce-resnet50-in1k", {}),
    "CDL_uni": ("cdl-uni-resnet50-in1k", {}),
    "CDL_self": ("cdl-self-resnet50-in1k", {}),
}
_FEATURES = 2048


def one_image_a_class(root: Path, classes: int) -> Dataset:
    sample = open_data("sample").images
    for label in range(classes):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        (root / str(label) / "0.png").write_bytes(sample.read(label))
    return open_data(root)


def compare(
    methods: dict[str, tuple[str, dict[str, Any]]],
    settings: dict[str, int],
    data: Dataset,
    device: torch.device,
    rounds: int,
) -> tuple[dict[str, float], dict[str, float]]:
    """Return each method's seconds for a whole step, and for one without the backbone."""
    trainers = []
    jobs = {}
    for name, (recipe, overrides) in methods.items():
        trainer, batches = make_trainer(recipe, overrides | settings, data, device)
        trainers.append(trainer)
        jobs[name] = partial(trainer.train_step, next(batches))
    whole_steps = race(jobs, rounds)

    for trainer in trainers:
        shape = (trainer.method.views, settings["batch_size"], _FEATURES)
        features = torch.randn(shape, device=device, requires_grad=True)
        trainer.encoder.forward = lambda _, features=features: EncoderOutput(tuple(features))
    return whole_steps, race(jobs, 5 * rounds, warm_up=False)


def measure(
    report: Report,
    device: str = "cpu",
    rounds: int = 3,
    batch_size: int = 64,
    image_size: int = 224,
    classes: int = 1000,
) -> None:
    data = one_image_a_class(report.scratch / "images", classes)
    settings = {"batch_size": batch_size, "image_size": image_size}
    for methods, most_percent in ((_TWO_VIEWS, 5), (_ONE_VIEW, 1)):
        whole_steps, without_backbone = compare(
            methods, settings, data, torch.device(device), rounds
        )
        baseline, *others = methods
        report.add({"Method": baseline, "Step, s": whole_steps[baseline]})
        for name in others:
            extra_seconds = without_backbone[name] - without_backbone[baseline]
            percent = 100 * extra_seconds / whole_steps[baseline]
            report.add({"Method": name, "Step, s": whole_steps[name], "Adds, %": f"{percent:.2f}"})
            report.check(name, percent <= most_percent)
