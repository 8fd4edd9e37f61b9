"""The least cosine of a known image, and the probabilities' scale, measured on the gallery itself.

Each group of images is taken out of the gallery in turn, and scored against the rest as a new
photo would be. Holding out single images would not do: one frame of a burst scores 1.000 against
the other frames, and no new photo ever does.
"""

import sqlite3
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from trunkhub_export.arrays import Floats, l2_normalize, subsample
from trunkhub_export.head import COSINE_SCALE, calibrating_factor
from trunkhub_serve.gallery.groups import sample_groups
from trunkhub_serve.gallery.tables import Facts, from_blobs

Basis = Literal["groups", "classes", "model"]

_KEPT = 0.98  # held-out images resemble the gallery more than later photos do, so be lenient
_FEWEST_GROUPS = 10
_SAMPLED_CLASSES = 100
_SAMPLED_IMAGES = 2000


class Calibration(NamedTuple):
    threshold: float | None
    """None if nothing can set one."""
    threshold_basis: Basis | None
    scale: float
    """The factor from cosines to logits whose softmax is calibrated."""


def calibrate_gallery(db: sqlite3.Connection, facts: Facts) -> Calibration:
    means = dict(db.execute("SELECT label, mean FROM classes ORDER BY label"))
    directions = l2_normalize(from_blobs(means.values(), facts["dimensions"]))
    held_out = []
    first_cosines = []  # of one image a group, as a burst is no more evidence than one frame
    labels = []
    for label, cosines in _held_out_cosines(db, list(means), directions):
        held_out.append(cosines.max(axis=1))
        first_cosines.append(cosines[0])
        labels.append(label)
    factor = calibrating_factor(COSINE_SCALE * np.array(first_cosines), np.array(labels))
    threshold, basis = _choose_threshold(held_out, directions, facts)
    return Calibration(threshold, basis, COSINE_SCALE * factor)


def _choose_threshold(
    held_out: list[Floats], directions: Floats, facts: Facts
) -> tuple[float | None, Basis | None]:
    candidates: list[tuple[float, Basis]] = []
    if len(held_out) >= _FEWEST_GROUPS:
        candidates.append((_reached_by_most(held_out), "groups"))
    elif len(directions) > 1:
        # Too few objects show how much a class varies, but none of them may be refused.
        lowest_scores = [float(scores.min()) for scores in held_out]
        candidates.append((min([_halfway_between_classes(directions), *lowest_scores]), "classes"))
    # A model that trained on these very images fits them too well, so its own threshold caps this.
    if facts["model_threshold"] is not None:
        candidates.append((facts["model_threshold"], "model"))
    return min(candidates) if candidates else (None, None)


def _held_out_cosines(
    db: sqlite3.Connection, labels: list[str], directions: Floats
) -> Iterator[tuple[int, Floats]]:
    """Yield each group's class and its cosines with all classes, if its class has another group."""
    places = subsample(len(labels), _SAMPLED_CLASSES).tolist()
    if not places:
        return
    sample = sample_groups(db, [labels[place] for place in places], _SAMPLED_IMAGES // len(places))
    for index, place in enumerate(places):
        vectors = sample.vectors[sample.labels == index]
        groups = sample.groups[sample.labels == index]
        if len(np.unique(groups)) < 2:
            continue
        total = vectors.sum(axis=0, dtype=np.float64)
        cosines = vectors @ directions.T  # (images, classes)
        for group in np.unique(groups):
            members = groups == group
            mean_of_others = l2_normalize(total - vectors[members].sum(axis=0, dtype=np.float64))
            cosines[members, place] = vectors[members] @ mean_of_others
            yield place, cosines[members]


def _halfway_between_classes(directions: Floats) -> float:
    """Return the cosine at half of the median cosine distance between two classes."""
    sample = directions[subsample(len(directions), _SAMPLED_CLASSES)]
    cosines = (sample @ sample.T)[np.triu_indices(len(sample), k=1)]
    return (1 + float(np.median(cosines))) / 2


def _reached_by_most(groups: list[Floats]) -> float:
    """Return the score that nearly all images reach. Each group counts as one image."""
    weights = np.concatenate([np.full(len(scores), 1 / len(scores)) for scores in groups])
    scores = np.concatenate(groups)
    return float(np.quantile(scores, 1 - _KEPT, weights=weights, method="inverted_cdf"))
