"""Time the 45-penalty sweep against scikit-learn's warm-started one, on real features.

    python benchmarks/eval_sweep.py CIFAR100 resnet18.a1_in1k resnet50.a1_in1k

Both go from the strongest penalty down, choose on the same validation images and refit. Exits
with 1 if a target is missed: 4x faster, test accuracy within 0.3 points, objective within 0.1%.
"""

import argparse
import sys
import time
import warnings

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from trunkhub import ImageSet, open_data
from trunkhub.core.cache import cache_location
from trunkhub.core.console import show_logs
from trunkhub.data import hold_out
from trunkhub.importing.resized import copy_at_size
from trunkhub_eval.probes import logistic
from trunkhub_eval.probes.lbfgs import NUMPY, Backend
from trunkhub_eval.probes.logistic import PAPER_PENALTIES
from trunkhub_export import load_extractor
from trunkhub_export.arrays import Floats, Ints
from trunkhub_export.running.cache import extract

Labelled = tuple[Floats, Ints]


def first_of_each_class(images: ImageSet, count: int) -> ImageSet:
    rows = [np.flatnonzero(images.labels == label)[:count] for label in np.unique(images.labels)]
    return images.subset(np.sort(np.concatenate(rows)))


def scikit_learn_sweep(fit: Labelled, val: Labelled, both: Labelled) -> LogisticRegression:
    """Its default tolerance and 100 iterations, which is the quickest way that people run it."""
    peer, best = LogisticRegression(warm_start=True), (-1.0,)
    for penalty in PAPER_PENALTIES:
        accuracy = peer.set_params(C=1 / penalty).fit(*fit).score(*val)
        if accuracy > best[0]:
            best = (accuracy, peer.C, peer.coef_.copy(), peer.intercept_.copy())
    _, peer.C, peer.coef_, peer.intercept_ = best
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


def compare(model: str, size: int | None, train: ImageSet, test: ImageSet, gpu: bool) -> bool:
    source = copy_at_size(model, size, cache_location("benchmarks")) if size else model
    extractor, held = load_extractor(source), hold_out(train, "val")
    both = (extract(extractor, train).values, train.labels)
    fit, val = ((both[0][mask], both[1][mask]) for mask in (~held, held))
    scored = extract(extractor, test).values
    start = time.perf_counter()
    ours = logistic.fit(
        fit, val, num_classes=len(train.classes), backend=Backend("torch", "cuda") if gpu else NUMPY
    )
    middle = time.perf_counter()
    peer = scikit_learn_sweep(fit, val, both)
    seconds = (middle - start, time.perf_counter() - middle)
    fits = {
        "trunkhub": (ours.classifier.weight, ours.classifier.bias, ours.penalty),
        "scikit-learn": (peer.coef_, peer.intercept_, 1 / peer.C),
    }
    print(f"{model}: {fit[0].shape} to fit, {len(train.classes)} classes")
    print(
        f"  {seconds[0]:.2f} s against {seconds[1]:.2f} s; now solving to convergence", flush=True
    )
    optima = {penalty: optimum(both, penalty) for penalty in {ours.penalty, 1 / peer.C}}
    accuracies, excesses = [], []
    for (name, (weight, bias, penalty)), took in zip(fits.items(), seconds, strict=True):
        accuracies.append(100 * ((scored @ weight.T + bias).argmax(axis=1) == test.labels).mean())
        excesses.append(objective(weight, bias, both, penalty) / optima[penalty] - 1)
        print(
            f"  {name:<13}{took:6.2f} s  penalty {penalty:<7.3g} test top-1 {accuracies[-1]:.2f}"
            f"  objective {excesses[-1]:+.4%} from converged"
        )
    ratio, gap = seconds[1] / seconds[0], abs(accuracies[0] - accuracies[1])
    met = ratio >= 4 and gap <= 0.3 + 1e-9 and abs(excesses[0]) <= 1e-3
    print(f"  {ratio:.1f}x faster: targets {'met' if met else 'MISSED'}", flush=True)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--train-per-class", type=int, default=50)
    parser.add_argument("--test-per-class", type=int, default=10)
    parser.add_argument("--size", type=int, help="the images' side, if not the model's own")
    parser.add_argument("--gpu", action="store_true", help="run our sweep on the GPU")
    options = parser.parse_args()
    show_logs()
    warnings.simplefilter("ignore", ConvergenceWarning)
    dataset = open_data(options.data)
    train = first_of_each_class(dataset.labelled("train"), options.train_per_class)
    test = first_of_each_class(dataset.labelled("test"), options.test_per_class)
    met = [compare(model, options.size, train, test, options.gpu) for model in options.models]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
