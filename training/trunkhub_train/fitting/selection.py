"""Choosing among candidates, as a pure function of their validation scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trunkhub_export.arrays import Floats, Ints
from trunkhub_train.options import Favour

_NO_COST_TO_NEW = 0.25  # points of mAP
_NO_COST_TO_NAMING = 1.0  # points, of the mean of top-1 and balanced accuracy
_NEW_WEIGHT = 2  # a fold has few classes, so it shows only part of what new ones lose


@dataclass(frozen=True)
class Scores:
    """How a candidate fared on held-out images, and on held-out classes. Means are in percent."""

    rows: Ints
    labels: Ints
    objects: Ints
    answers: Ints
    precisions: Floats
    """Each held-out image's average precision when it searches the fitted ones."""
    new_classes: Floats
    """The mAP of each held-out class."""

    @property
    def hits(self) -> Floats:
        return 100.0 * (self.answers == self.labels)

    @property
    def top1(self) -> float | None:
        return float(self.hits.mean()) if len(self.rows) else None

    @property
    def balanced(self) -> float | None:
        return float(balanced_weights(self.labels) @ self.hits) if len(self.rows) else None

    @property
    def known(self) -> float | None:
        return float(balanced_weights(self.labels) @ self.precisions) if len(self.rows) else None

    @property
    def new(self) -> float | None:
        return float(self.new_classes.mean()) if len(self.new_classes) else None


def balanced_weights(labels: Ints) -> Floats:
    """Weigh each image so that a weighted sum is the mean over classes."""
    _, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / (len(sizes) * sizes[members])


def naming_weights(labels: Ints) -> Floats:
    """Weigh each image so that a weighted sum of hits is top-1 plus balanced accuracy."""
    return balanced_weights(labels) + 1 / max(1, len(labels))


def choose(candidates: Sequence[Scores], favour: Favour, pretrained: Scores) -> int:
    """Return the place of the first candidate within a standard error of the best.

    So list the simplest first. Any but the first is passed over if it does harm.
    """
    places = [0] + [
        place
        for place in range(1, len(candidates))
        if not harm_of(candidates[place], pretrained, favour)
    ]
    best = max((candidates[place] for place in places), key=lambda each: merit(each, favour))
    return next(place for place in places if is_level(candidates[place], best, favour))


def choose_to_beat(
    frozen: Sequence[Scores], incumbent: int, favour: Favour, pretrained: Scores
) -> int:
    """Return the place of the frozen candidate that a trial must beat on its fold.

    The tuned blocks enter with their best route, so the frozen ones do too. Otherwise a route that
    merely suits this fold would pass for a gain of fine-tuning. The `incumbent` has won on all
    folds, so it counts even if it does harm on this one.
    """
    harmless = [place for place, each in enumerate(frozen) if not harm_of(each, pretrained, favour)]
    return max([incumbent, *harmless], key=lambda place: merit(frozen[place], favour))


def choose_tuned(
    tuned: Sequence[Scores], to_beat: Scores, favour: Favour, pretrained: Scores
) -> int | None:
    """Return the place of the best harmless tuned candidate, or None if it has no clear lead.

    As in `choose`, a tie goes to the simpler. The best of many candidates on one small fold is
    often a little ahead by chance, and fine-tuning that gains nothing there can still overfit.
    """
    places = [place for place, each in enumerate(tuned) if not harm_of(each, pretrained, favour)]
    best = max(places, key=lambda place: merit(tuned[place], favour), default=None)
    if best is None or is_level(to_beat, tuned[best], favour):
        return None
    return best


def harm_of(candidate: Scores, pretrained: Scores, favour: Favour) -> str | None:
    """Say what it did worse than the pretrained backbone, if the user needs that."""
    naming_change = naming_weights(candidate.labels) @ (candidate.hits - pretrained.hits) / 2
    if favour != "new" and naming_change < -_NO_COST_TO_NAMING:
        return "named photos worse"
    if favour == "both" and (candidate.new or 0) < (pretrained.new or 0) - _NO_COST_TO_NEW:
        return "searched new classes worse"
    return None


def merit(candidate: Scores, favour: Favour) -> float:
    """Top-1 + balanced accuracy + mAP on known classes + twice the mAP on new ones, as favoured."""
    return float(_image_merits(candidate, favour).sum() + _class_merits(candidate, favour).sum())


def _image_merits(candidate: Scores, favour: Favour) -> Floats:
    if favour == "new":
        return np.zeros(len(candidate.rows))
    naming = naming_weights(candidate.labels) * candidate.hits
    return naming + balanced_weights(candidate.labels) * candidate.precisions


def _class_merits(candidate: Scores, favour: Favour) -> Floats:
    weight = 0 if favour == "known" else _NEW_WEIGHT
    return weight * candidate.new_classes / max(1, len(candidate.new_classes))


def is_level(candidate: Scores, best: Scores, favour: Favour, *, errors: float = 1) -> bool:
    """Tell whether `best` leads by no more than so many standard errors.

    The standard error is paired, and takes objects and held-out classes for its samples.
    """
    image_gaps = _image_merits(best, favour) - _image_merits(candidate, favour)
    object_gaps = np.bincount(np.unique(best.objects, return_inverse=True)[1], image_gaps)
    class_gaps = _class_merits(best, favour) - _class_merits(candidate, favour)
    samples = [gaps for gaps in (object_gaps, class_gaps) if len(gaps) > 1]
    variance = sum(len(gaps) * gaps.var(ddof=1) for gaps in samples)
    return bool(object_gaps.sum() + class_gaps.sum() <= errors * np.sqrt(variance))
