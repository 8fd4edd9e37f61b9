"""What each model makes of the same images: a map, neighbours, mistakes and doubtful labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.manifold import TSNE

from trunkhub import ImageSet, Result, TrunkhubError, open_data
from trunkhub.core.console import muted
from trunkhub.data.thumbnails import data_uri, thumbnail
from trunkhub_eval import locations
from trunkhub_eval.metrics.labels import suspect_labels
from trunkhub_eval.reporting.comparison import Group
from trunkhub_eval.reporting.entries import COLOURS, ModelColumn
from trunkhub_eval.reporting.plots import plot_map
from trunkhub_export.arrays import Floats, l2_normalize, subsample
from trunkhub_export.running.cache import Features, cached
from trunkhub_export.running.similarity import nearest

_MAP_POINTS = 600
_QUERIES = 3
_NEIGHBOURS = 5
_MISTAKES = 12


@dataclass(frozen=True)
class Tile:
    picture: str
    file: str
    label: str
    remark: str = ""
    wrong: bool = False


@dataclass(frozen=True)
class ReportGallery:
    entry: ModelColumn
    result: Result
    map: str
    legend: dict[str, str]
    """The colour of each class on the map."""
    neighbours: list[list[Tile]]
    """Rows of a query and its neighbours."""
    mistakes: list[Tile]
    pairs: list[list["Side"]]
    """The two sides of each pair of classes that is often confused."""
    suspects: list[Tile] | None
    """Training images whose label is probably wrong; None if their features are not at hand."""


class Side(NamedTuple):
    name: str
    mistaken: int
    """Its images that were taken for the other side's class."""
    tiles: list[Tile]


class MissingGallery(NamedTuple):
    entry: ModelColumn
    reason: str


def galleries(
    entries: list[ModelColumn], groups: list[Group], *, prefer: str | None, images: bool
) -> list[ReportGallery | MissingGallery]:
    """Show the measurement that most models share, of those whose data is on this machine."""

    def merit(group: Group) -> tuple[bool, int, bool]:
        available = sum(locations.recall(result) is not None for result in group.present)
        return group.first.data.name == prefer, available, "mistakes" in group.first.details

    attempts = []
    for group in sorted(groups, key=merit, reverse=True):
        # Models that `fit` made come first.
        pairs = sorted(zip(entries, group.results, strict=True), key=lambda p: not p[0].candidates)
        attempts.append([_gallery(entry, result, group, images) for entry, result in pairs])
        if any(isinstance(panel, ReportGallery) for panel in attempts[-1]):
            return attempts[-1]
    return attempts[0]


def _gallery(
    entry: ModelColumn, result: Result | None, group: Group, images: bool
) -> ReportGallery | MissingGallery:
    if result is None:
        return MissingGallery(
            entry, f"it has no result of {group.title} on {group.first.data.name}"
        )
    location = locations.recall(result)
    if location is None:
        return MissingGallery(entry, "the data behind its result is not on this machine")
    try:
        with muted():  # its notes were printed when it was evaluated
            data = open_data(location.data)
    except TrunkhubError:  # its message would put a local path on the page
        return MissingGallery(entry, "the data behind its result has moved or changed")

    is_scored = np.isin(data.images.rows, location.scored)
    scored = data.images.subset(is_scored & (data.images.labels >= 0))
    features = cached(location.extractor_key, scored)
    if features is None:
        return MissingGallery(entry, "its features of this data are no longer in the cache")

    # The map shows as many classes as there are colours.
    present = np.unique(features.labels)
    classes = present[subsample(len(present), len(COLOURS))]
    rows = np.flatnonzero(np.isin(features.labels, classes))
    rows = rows[subsample(len(rows), _MAP_POINTS)]
    colours = [COLOURS[place] for place in np.searchsorted(classes, features.labels[rows])]

    # If the data has changed, the stored places mean other images.
    unchanged = result.outcomes and result.outcomes.cases == features.images.fingerprint
    details = result.details if images and unchanged else {}
    train = data.splits.get("train") if images else None
    suspects = None
    if train:
        suspects = _suspects(cached(location.extractor_key, train.subset(train.labels >= 0)))
    return ReportGallery(
        entry=entry,
        result=result,
        map=plot_map(tsne(features.values[rows]), colours),
        legend={features.images.classes[c]: COLOURS[place] for place, c in enumerate(classes)},
        neighbours=_neighbours(features) if images else [],
        mistakes=[_mistake(features.images, m) for m in details.get("mistakes", [])[:_MISTAKES]],
        pairs=[
            [_side(features.images, side) for side in pair]
            for pair in details.get("confused_pairs", [])
        ],
        suspects=suspects,
    )


def tsne(features: Floats) -> Floats:
    """Place features on a plane, by cosine distance."""
    points = l2_normalize(features)
    if min(points.shape) < 3 or not np.ptp(points, axis=0).any():  # t-SNE refuses these
        return np.eye(len(points), 2)
    return TSNE(perplexity=min(30, (len(points) - 1) / 2), random_state=0).fit_transform(points)


def _neighbours(features: Features) -> list[list[Tile]]:
    images = features.images
    labels = features.labels
    queries = subsample(len(features), _QUERIES)
    _, neighbours = nearest(features.values, features.values[queries], _NEIGHBOURS + 1)
    return [
        [
            _tile(images, row, wrong=labels[row] != labels[query])
            for row in [query, *rows[rows != query][:_NEIGHBOURS]]
        ]
        for query, rows in zip(queries, neighbours, strict=True)
    ]


def _mistake(images: ImageSet, mistake: dict[str, Any]) -> Tile:
    remark = f"{mistake['predicted']} ({mistake['confidence']:.0%})"
    return _tile(images, mistake["image"], remark=remark, wrong=True)


def _side(images: ImageSet, side: dict[str, Any]) -> Side:
    rows = enumerate(side["images"])
    tiles = [_tile(images, row, wrong=place < side["mistaken"]) for place, row in rows]
    return Side(side["class"], side["mistaken"], tiles)


def _suspects(train: Features | None) -> list[Tile] | None:
    if train is None:
        return None
    rows, others = suspect_labels(train.values, train.labels)
    return [
        _tile(train.images, row, remark=f"looks like {train.images.classes[other]}", wrong=True)
        for row, other in zip(rows[:_MISTAKES], others, strict=False)
    ]


def _tile(images: ImageSet, row: int, *, remark: str = "", wrong: bool) -> Tile:
    picture = data_uri("jpeg", thumbnail(images.image(int(row))))
    label = images.classes[images.labels[row]]
    return Tile(picture, images.path(row), label, remark, bool(wrong))
