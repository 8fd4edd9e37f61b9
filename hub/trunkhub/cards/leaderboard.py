"""The catalog's Hub models, ranked by what tools/measure_catalog.py measured."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trunkhub.catalog.entries import Entry, Score

PLOT = "accuracy-against-time.png"
METRICS = {"retrieval": "map", "linear": "top1", "knn": "top1"}
"""The figure that stands for each protocol."""


class Accuracy(NamedTuple):
    value: float
    interval: tuple[float, float] | None

    @property
    def radius(self) -> float | None:
        """Half the interval's width."""
        return None if self.interval is None else (self.interval[1] - self.interval[0]) / 2

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.value:.1f}"
        return f"{self.value:.1f} ({self.interval[0]:.1f} to {self.interval[1]:.1f})"


class Row(NamedTuple):
    entry: Entry
    scores: dict[str, dict[str, Accuracy]]
    """By protocol, then by data set."""
    speed: Score | None

    @property
    def means(self) -> dict[str, Accuracy]:
        return {protocol: mean_of(list(sets.values())) for protocol, sets in self.scores.items()}

    @property
    def milliseconds(self) -> float | None:
        return self.speed.metrics["ms_per_image"] if self.speed else None


class Ranking(NamedTuple):
    data_sets: list[str]
    complete: list[Row]
    """The models that were measured on every data set, best first by retrieval."""
    partial: list[Row]
    """The others, whose means would not be comparable."""

    @property
    def recommended(self) -> Row:
        """The fastest model whose interval for retrieval overlaps the best one's."""
        best = self.complete[0].means["retrieval"]

        def is_level(row: Row) -> bool:
            own = row.means["retrieval"]
            return best.value - own.value <= (best.radius or 0) + (own.radius or 0)

        return min(filter(is_level, self.complete), key=lambda row: row.milliseconds or math.inf)


def rank(entries: Iterable[Entry]) -> Ranking:
    rows = [_row(entry) for entry in entries if entry.repo and entry.results]
    data_sets = sorted({name for row in rows for sets in row.scores.values() for name in sets})
    complete = []
    partial = []
    for row in rows:
        if data_sets and all(len(sets) == len(data_sets) for sets in row.scores.values()):
            complete.append(row)
        else:
            partial.append(row)
    complete.sort(key=lambda row: -row.means["retrieval"].value)
    return Ranking(data_sets, complete, partial)


def mean_of(accuracies: Sequence[Accuracy]) -> Accuracy:
    """Average over data sets. Their test images are independent, so the variances add."""
    mean = statistics.mean(each.value for each in accuracies)
    radii = [each.radius for each in accuracies if each.radius is not None]
    if len(radii) < len(accuracies):
        return Accuracy(mean, None)
    radius = math.hypot(*radii) / len(radii)
    return Accuracy(mean, (mean - radius, mean + radius))


def _row(entry: Entry) -> Row:
    scores: dict[str, dict[str, Accuracy]] = {protocol: {} for protocol in METRICS}
    speed = None
    for score in entry.results:
        protocol = score.protocol.partition(" ")[0]  # without settings, as in "knn (k=20)"
        if protocol == "speed":
            speed = score
        elif protocol in METRICS:
            metric = METRICS[protocol]
            value = score.metrics[metric] or 0.0
            scores[protocol][score.data] = Accuracy(value, score.intervals.get(metric))
    return Row(entry, scores, speed)
