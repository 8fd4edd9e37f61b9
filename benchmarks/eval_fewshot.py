"""Time 2,000 few-shot episodes on real cached features, drawing included. The target is 2 s.

python benchmarks/eval_fewshot.py CIFAR100 resnet18.a1_in1k resnet50.a1_in1k
"""

import argparse
import sys
import time
from typing import get_args

import numpy as np

from trunkhub import open_data
from trunkhub.core.console import show_logs
from trunkhub.data.splits import places_within
from trunkhub_eval.metrics.episodes import FrozenMethod, sample_episodes, solve_episodes
from trunkhub_export import load_extractor
from trunkhub_export.running.cache import extract


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--per-class", type=int, default=50, help="training images to draw from")
    options = parser.parse_args()
    show_logs()
    images = open_data(options.data).labelled("train")
    images = images.subset(places_within(images.labels, np.arange(len(images))) < options.per_class)
    slowest = 0.0
    for model in options.models:
        features = extract(load_extractor(model), images).values
        for method in get_args(FrozenMethod):
            for shots in (1, 5):
                start = time.perf_counter()
                shape = {"ways": 5, "shots": shots, "queries": 15}
                episodes = sample_episodes(images.labels, count=2000, seed=0, **shape)
                top1 = 100 * solve_episodes(features, episodes, method).mean() / 75
                slowest = max(slowest, took := time.perf_counter() - start)
                print(f"{model} {method:<16} 5-way {shots}-shot  {took:.2f} s  top-1 {top1:.2f}")
    print(f"slowest {slowest:.2f} s: target {'met' if slowest < 2 else 'MISSED'}")
    sys.exit(0 if slowest < 2 else 1)


if __name__ == "__main__":
    main()
