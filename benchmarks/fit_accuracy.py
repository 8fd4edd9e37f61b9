"""Accuracy and calibration of `fit` on test splits, as means over seeds.

Each DATA has a stated test split. The targets are those set for the data sets of that name. They
are for a CPU without bfloat16, so any CPU computes in float32 here.
"""

import os
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from unittest import mock

from benchmarks.common.fitting import fit_without_export
from benchmarks.common.report import Report
from trunkhub import Dataset, open_data, read_result
from trunkhub.core import hardware
from trunkhub_train import FitResult
from trunkhub_train.options import DEFAULT_INIT

PEER = "The frozen backbone, with the linear classifier that validates best on it."
TARGET = "A top-1 and a balanced accuracy for each set and budget; a calibration error of 5 points."

# By the data's name and the budget in core-minutes.
_LEAST_ACCURACIES = {
    ("leaves", 0): (89, 85),
    ("solar", 0): (88, 84),
    ("tiles", 0): (70, 65),
    ("grocery", 0): (88, 0),
    ("leaves", 30): (92, 88),
    ("solar", 30): (90, 86),
    ("tiles", 30): (82, 72),
    ("grocery", 30): (93, 0),
}
_MOST_CALIBRATION_ERROR = 5


def calibration_error(result: FitResult) -> float:
    stored = map(read_result, result.model.glob("results/classify-*.json"))
    return next(each.metrics["ece"] for each in stored if "test" in each.data.sizes)


def fit_in_float32(source: Dataset, run: Path, init: str, time: float, seed: int) -> FitResult:
    with (
        mock.patch.object(hardware, "has_native_bf16", return_value=False),
        mock.patch.dict(os.environ),
        TemporaryDirectory() as empty_cache,
    ):
        if time:  # features from an earlier run would leave this one more time to train
            os.environ["TRUNKHUB_CACHE"] = empty_cache
        return fit_without_export(source, run, init=init, time=time, seed=seed)


def measure(
    report: Report, data: list[str], time: float = 0, seeds: int = 3, init: str = DEFAULT_INIT
) -> None:
    hardware.keep_freed_memory()  # as the command does
    for source in map(open_data, data):
        results = []
        for seed in range(seeds):
            run = report.scratch / f"{source.name}-{time:g}-{seed}"
            results.append(fit_in_float32(source, run, init, time, seed))

        def average(model: str, metric: str, results: list[FitResult] = results) -> float:
            return mean(result.test[model][metric] for result in results)

        top1 = average("model", "top1")
        balanced = average("model", "balanced")
        error = mean(map(calibration_error, results))
        report.add(
            {
                "Data": source.name,
                "Frozen top-1": average("start", "top1"),
                "Frozen balanced": average("start", "balanced"),
                "`fit` top-1": top1,
                "`fit` balanced": balanced,
                "Calibration error": error,
            }
        )
        report.check(f"{source.name}: calibration error", error <= _MOST_CALIBRATION_ERROR)
        case = (source.name, time * hardware.compute_threads())
        if case in _LEAST_ACCURACIES:
            least_top1, least_balanced = _LEAST_ACCURACIES[case]
            report.check(f"{source.name}: top-1 of {least_top1}", top1 >= least_top1)
            if least_balanced:
                claim = f"{source.name}: balanced accuracy of {least_balanced}"
                report.check(claim, balanced >= least_balanced)
