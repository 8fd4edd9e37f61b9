"""Accuracy and calibration of `fit` when it has time to fine-tune.

This is `fit_accuracy` with another budget. Each seed of each DATA takes that whole budget.
"""

from benchmarks import fit_accuracy
from benchmarks.common.report import Report
from trunkhub_train.options import DEFAULT_INIT

PEER = fit_accuracy.PEER
TARGET = fit_accuracy.TARGET


def measure(
    report: Report, data: list[str], time: float = 15, seeds: int = 3, init: str = DEFAULT_INIT
) -> None:
    fit_accuracy.measure(report, data, time, seeds, init)
