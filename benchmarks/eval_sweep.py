"""The sweep of 45 penalties for a linear probe, on real features.

Both sides go from the strongest penalty down, choose on the same validation images, and refit.
"""

import warnings
from functools import partial

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks.common.inputs import first_of_each_class
from benchmarks.common.report import Report
from benchmarks.common.timer import timed
from trunkhub import ImageSet, open_data
from trunkhub.data import hold_out
from trunkhub_eval.probes import logistic
from trunkhub_eval.probes.lbfgs import NUMPY, Backend
from trunkhub_eval.probes.logistic import PAPER_PENALTIES
from trunkhub_export import Extractor, load_extractor
from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.running.cache import extract

PEER = "scikit-learn's warm-started sweep, with its default tolerance."
TARGET = "4 times as fast, within 0.3 points of its top-1, and within 0.1% of the optimum."

Labelled = tuple[Floats, Ints]


def scikit_learn_sweep(fit: Labelled, val: Labelled, both: Labelled) -> LogisticRegression:
    """Its default tolerance and 100 iterations are the quickest way that people run it."""
    peer = LogisticRegression(warm_start=True)
    best_accuracy = -1.0
    for penalty in PAPER_PENALTIES:
        accuracy = peer.set_params(C=1 / penalty).fit(*fit).score(*val)
        if accuracy > best_accuracy:
            best_accuracy = accuracy
            best = peer.C, peer.coef_.copy(), peer.intercept_.copy()
    peer.C, peer.coef_, peer.intercept_ = best
    return peer.fit(*both)


def objective(weight: Floats, bias: Floats, data: Labelled, penalty: float) -> float:
    weight = weight.astype(np.float64)
    losses = -log_softmax(data[0] @ weight.T + bias, axis=1)[np.arange(len(data[1])), data[1]]
    return losses.sum() + penalty / 2 * np.square(weight).sum()


def optimum(data: Labelled, penalty: float) -> float:
    """scikit-learn from zero to convergence in float64. Centring only helps it get there."""
    centred = (data[0] - data[0].mean(axis=0, dtype=np.float64), data[1])
    peer = LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=10_000).fit(*centred)
    return objective(peer.coef_, peer.intercept_, centred, penalty)


def compare(
    report: Report, extractor: Extractor, train: ImageSet, test: ImageSet, backend: Backend
) -> None:
    features = extract(extractor, train).values
    is_held = hold_out(train, "val")
    both = features, train.labels
    fit = features[~is_held], train.labels[~is_held]
    val = features[is_held], train.labels[is_held]
    test_features = extract(extractor, test).values

    ours, our_seconds = timed(
        partial(logistic.fit, fit, val, num_classes=len(train.classes), backend=backend)
    )
    peer, peer_seconds = timed(partial(scikit_learn_sweep, fit, val, both))
    solutions = {
        "trunkhub": (ours.classifier.weight, ours.classifier.bias, ours.penalty, our_seconds),
        "scikit-learn": (peer.coef_, peer.intercept_, 1 / peer.C, peer_seconds),
    }

    width = features.shape[1]
    top1 = {}
    excess = {}
    for solver, (weight, bias, penalty, seconds) in solutions.items():
        answers = (test_features @ weight.T + bias).argmax(axis=1)
        top1[solver] = 100 * np.mean(answers == test.labels)
        excess[solver] = 100 * (objective(weight, bias, both, penalty) / optimum(both, penalty) - 1)
        report.add(
            {
                "Width": width,
                "Solver": solver,
                "Seconds": seconds,
                "Test top-1": top1[solver],
                "Above the optimum, %": f"{excess[solver]:.4f}",
            }
        )
    gap = abs(top1["trunkhub"] - top1["scikit-learn"])
    report.check(f"{width} features: time", peer_seconds >= 4 * our_seconds)
    report.check(f"{width} features: top-1", gap <= 0.3 + 1e-9)
    report.check(f"{width} features: objective", abs(excess["trunkhub"]) <= 0.1)


def measure(
    report: Report,
    data: str,
    models: list[str],
    train_per_class: int = 50,
    test_per_class: int = 30,
    image_size: int = 64,
    gpu: bool = False,
) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    source = open_data(data)
    train = first_of_each_class(source.labelled("train"), train_per_class)
    test = first_of_each_class(source.labelled("test"), test_per_class)
    backend = Backend("torch", "cuda") if gpu else NUMPY
    for model in models:
        compare(report, load_extractor(model, image_size=image_size), train, test, backend)
