"""Whether the top-1 that `fit --time 0` reports is the top-1 that other objects get.

Each DATA has a stated test split of other objects. `fit` sees only the training images, as class
folders with scrambled names, and draws its own test split.
"""

from pathlib import Path

import numpy as np

from benchmarks.common.fitting import embed, fit_without_export
from benchmarks.common.inputs import write_class_folders
from benchmarks.common.report import Report
from trunkhub import ImageSet, open_data
from trunkhub_export import load_extractor
from trunkhub_train import FitResult
from trunkhub_train.options import DEFAULT_INIT

PEER = "A split by file, which `::group=none` gives."
TARGET = "The reported top-1 is within 8 points of the true one, or else its interval covers that."

_MOST_POINTS_APART = 8


def top1_on(result: FitResult, init: str, images: ImageSet) -> float:
    head = load_extractor(result, device="cpu").head
    answers = head(embed(result, init, images)).argmax(axis=1)
    return 100 * float(np.mean(answers == images.labels_in(head.classes)))


def measure(report: Report, data: list[str], seeds: int = 3, init: str = DEFAULT_INIT) -> None:
    for source in map(open_data, data):
        folder: Path = report.scratch / source.name
        photos = write_class_folders(source.split("train"), folder / "photos")
        other_objects = source.split("test")
        for seed in range(seeds):
            drawn = f"{photos}::split_seed={seed}"
            by_object = fit_without_export(drawn, folder / f"object-{seed}", init=init, time=0)
            by_file = fit_without_export(
                f"{drawn}::group=none", folder / f"file-{seed}", init=init, time=0
            )
            reported = by_object.test["model"]
            low, high = reported["top1_low"], reported["top1_high"]
            truth = top1_on(by_object, init, other_objects)
            report.add(
                {
                    "Data": source.name,
                    "Split": seed,
                    "Reported": f"{reported['top1']:.1f} ({low:.0f} to {high:.0f})",
                    "True": truth,
                    "Reported, by file": by_file.test["model"]["top1"],
                    "True, by file": top1_on(by_file, init, other_objects),
                }
            )
            is_near = abs(reported["top1"] - truth) <= _MOST_POINTS_APART
            report.check(f"{source.name}, split {seed}", is_near or low <= truth <= high)
