"""What each model makes of the same images: a map, nearest neighbours and worst mistakes."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import ImageOps

from trunkhub import ImageSet, Result, TrunkhubError, open_data
from trunkhub.console import log
from trunkhub_eval import origins
from trunkhub_eval.arrays import spread_out
from trunkhub_eval.features import Features, cached
from trunkhub_eval.metrics.neighbours import nearest
from trunkhub_eval.reporting.comparison import Group
from trunkhub_eval.reporting.entries import COLOURS, Entry
from trunkhub_eval.reporting.plots import data_uri, plot_map
from trunkhub_eval.reporting.tsne import tsne
from trunkhub_eval.splits import images_of

_MAP_POINTS = 600
_QUERIES, _NEIGHBOURS, _MISTAKES = 3, 5, 6
_THUMBNAIL = (96, 96)


@dataclass(frozen=True)
class Tile:
    picture: str
    file: str
    label: str
    remark: str = ""
    wrong: bool = False


@dataclass(frozen=True)
class Exhibit:
    entry: Entry
    result: Result
    map: str
    legend: dict[str, str]
    """The colour of each class on the map."""
    neighbours: list[list[Tile]]
    """Rows of a query and its neighbours."""
    mistakes: list[Tile]


def exhibits(
    entries: list[Entry], groups: list[Group], *, prefer: str | None, images: bool
) -> list[Exhibit]:
    """Show the measurement that most models share, of those whose data is on this machine."""

    def merit(group: Group) -> tuple[bool, int, bool]:
        at_hand = sum(origins.recall(result) is not None for result in group.present)
        return group.first.data.name == prefer, at_hand, "mistakes" in group.first.details

    for group in sorted(groups, key=merit, reverse=True):
        shown = [
            _exhibit(entry, result, features, images)
            for entry, result in zip(entries, group.results, strict=True)
            if result and (features := _features(result))
        ]
        if shown:
            return shown
    return []


def _features(result: Result) -> Features | None:
    if (origin := origins.recall(result)) is None:
        return None
    try:
        images = images_of(open_data(origin.data), result.settings["split"], origin.hold_out)
        return cached(origin.extractor_key, images)
    except TrunkhubError as error:
        log.warning("No pictures of %s: %s", result.data.name, error)
        return None


def _exhibit(entry: Entry, result: Result, features: Features, images: bool) -> Exhibit:
    present = np.unique(features.labels)
    classes = present[spread_out(len(present), len(COLOURS))]
    rows = np.flatnonzero(np.isin(features.labels, classes))
    rows = rows[spread_out(len(rows), _MAP_POINTS)]
    colours = [COLOURS[place] for place in np.searchsorted(classes, features.labels[rows])]
    return Exhibit(
        entry=entry,
        result=result,
        map=plot_map(tsne(features.values[rows]), colours),
        legend={features.images.classes[c]: COLOURS[place] for place, c in enumerate(classes)},
        neighbours=_neighbours(features) if images else [],
        mistakes=_mistakes(result, features.images) if images else [],
    )


def _neighbours(features: Features) -> list[list[Tile]]:
    images, labels, queries = features.images, features.labels, spread_out(len(features), _QUERIES)
    _, found = nearest(features.values, features.values[queries], _NEIGHBOURS + 1)
    return [
        [
            _tile(images, row, wrong=labels[row] != labels[query])
            for row in [query, *rows[rows != query][:_NEIGHBOURS]]
        ]
        for query, rows in zip(queries, found, strict=True)
    ]


def _mistakes(result: Result, images: ImageSet) -> list[Tile]:
    if not result.outcomes or result.outcomes.cases != images.fingerprint:
        return []  # the data has changed, so the stored places mean other images
    return [
        _tile(images, m["image"], remark=f"{m['predicted']} ({m['confidence']:.0%})", wrong=True)
        for m in result.details.get("mistakes", [])[:_MISTAKES]
    ]


def _tile(images: ImageSet, row: int, *, remark: str = "", wrong: bool) -> Tile:
    encoded = io.BytesIO()
    ImageOps.fit(images.image(int(row)), _THUMBNAIL).save(encoded, "JPEG", quality=80)
    label = images.classes[images.labels[row]]
    return Tile(data_uri("jpeg", encoded.getvalue()), images.path(row), label, remark, bool(wrong))
