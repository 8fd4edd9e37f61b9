"""Seconds for 2,000 episodes of 5 ways and 5 shots on cached features, sampling included."""

from functools import partial
from typing import get_args

from benchmarks.common.inputs import first_of_each_class
from benchmarks.common.report import Report
from benchmarks.common.timer import timed
from trunkhub import open_data
from trunkhub_eval.metrics.episodes import FrozenMethod, sample_episodes, solve_episodes
from trunkhub_export import load_extractor
from trunkhub_export.running.cache import Features, extract

PEER = "None: other libraries pass every episode through the backbone."
TARGET = "Under 2 seconds."


def run_episodes(features: Features, method: FrozenMethod, queries: int) -> None:
    shape = {"ways": 5, "shots": 5, "queries": queries}
    episodes = sample_episodes(features.labels, count=2000, seed=0, **shape)
    solve_episodes(features.values, episodes, method)


def measure(
    report: Report, data: str, models: list[str], per_class: int = 25, queries: int = 15
) -> None:
    images = first_of_each_class(open_data(data).labelled("train"), per_class)
    for model in models:
        features = extract(load_extractor(model), images)
        seconds = {
            f"`{method}`": timed(partial(run_episodes, features, method, queries))[1]
            for method in get_args(FrozenMethod)
        }
        report.add({"Width": features.values.shape[1], **seconds})
        report.check(model, max(seconds.values()) < 2)
