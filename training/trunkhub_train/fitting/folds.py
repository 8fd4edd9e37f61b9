"""Validation on both held-out images and held-out classes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import log_softmax

from trunkhub import Dataset, ImageSet
from trunkhub.data.splits import hold_out, places_within, rank_paths
from trunkhub_eval.metrics.neighbours import rank_gallery
from trunkhub_export.arrays import Floats, Ints, Mask, l2_normalize
from trunkhub_export.extractors.cache import Features
from trunkhub_export.head import class_sums
from trunkhub_train.fitting.checks import joined

SCALES = np.geomspace(2, 128, 13)
"""The factors from cosines to logits that validation chooses among."""

_FOLDS = 3
_HELD_OUT = 0.3
_MOST_IMAGES = 12_000
_LOOK_ALIKE = 0.6  # of the median distance within the class


class FoldScore(NamedTuple):
    known: Floats
    """The mAP, in percent, of each fitted class's held-out images."""
    new: Floats
    """The mAP of each held-out class."""
    similarities: Floats
    """Each held-out image's cosine with the nearest fitted class."""
    log_losses: Floats
    """Of those images together, at each of `SCALES`."""


@dataclass(frozen=True)
class Fold:
    """Masks over the validation sample."""

    labels: Ints
    held_images: Mask
    held_classes: Mask

    @property
    def fitted(self) -> Mask:
        return ~self.held_images & ~self.held_classes

    def score(self, embeddings: Floats) -> FoldScore:
        """Held-out images search the others; in held-out classes, each side searches the other."""
        labels, fitted = self.labels, self.fitted
        known = self.held_images & ~self.held_classes
        one, other = self.held_classes & self.held_images, self.held_classes & ~self.held_images
        classes, members = np.unique(labels[fitted], return_inverse=True)
        means = l2_normalize(class_sums(embeddings[fitted], members, len(classes)))
        cosines = l2_normalize(embeddings[known]) @ means.T
        truth = np.arange(len(cosines)), np.searchsorted(classes, labels[known])
        return FoldScore(
            self._class_maps(embeddings, (known, fitted)),
            self._class_maps(embeddings, (one, other), (other, one)),
            cosines.max(axis=1),
            np.array(
                [-log_softmax(scale * cosines, axis=1)[truth].sum() for scale in SCALES.tolist()]
            ),
        )

    def _class_maps(self, embeddings: Floats, *searches: tuple[Mask, Mask]) -> Floats:
        totals, counts = np.zeros((2, self.labels.max() + 1))
        for queries, gallery in searches:
            if queries.any() and gallery.any():
                asked = self.labels[queries]
                found = rank_gallery(
                    embeddings[gallery], self.labels[gallery], embeddings[queries], asked
                )
                np.add.at(totals, asked[found.queries], found.average_precision)
                np.add.at(counts, asked[found.queries], 1)
        return 100 * totals[counts > 0] / counts[counts > 0]


def validation_sample(data: Dataset) -> ImageSet:
    """Thin large classes, which bounds the work and keeps them from deciding alone."""
    classes = len(data.classes)
    most = max(6, min(_MOST_IMAGES // classes, max(50, 2000 // classes)))
    parts = [data.splits[name] for name in ("train", "val") if name in data.splits]
    places = [places_within(part.labels, rank_paths(part.paths(), "fit")) for part in parts]
    return joined(
        data, *(part.subset(place < most) for part, place in zip(parts, places, strict=True))
    )


def make_folds(data: Dataset, sample: Features) -> list[Fold]:
    """Hold out some images of every class and, if there are six to divide, a third of the classes.

    The data's own validation split, if any, supplies the images.
    """
    images, labels = sample.images, sample.labels
    if "val" in data.splits:
        held = [np.isin(images.rows, data.splits["val"].rows)] * _FOLDS
    else:
        if not (images.groups >= 0).any():
            images = replace(images, groups=look_alikes(sample.values, labels))
        held = [hold_out(images, f"fit {fold}", _HELD_OUT) for fold in range(_FOLDS)]
    divisible = np.unique(labels[np.any(held, axis=0)])
    names = (images.classes[label] for label in divisible)
    order = divisible[np.argsort(rank_paths(names, "fit"))]
    if len(order) < 2 * _FOLDS:
        order = order[:0]
    folds = [Fold(labels, mask, np.isin(labels, order[i::_FOLDS])) for i, mask in enumerate(held)]
    return folds[: _FOLDS if len(order) or "val" not in data.splits else 1]


def look_alikes(features: Floats, labels: Ints) -> NDArray[np.int64]:
    """Number groups of images that are far closer than is usual in their class."""
    groups = np.arange(len(labels))
    for label in np.flatnonzero(np.bincount(labels) > 1):
        rows = np.flatnonzero(labels == label)
        units = l2_normalize(features[rows].astype(np.float64))
        distances = squareform(1 - units @ units.T, checks=False).clip(0).round(6)
        clusters = fcluster(
            linkage(distances, "average"), _LOOK_ALIKE * np.median(distances), "distance"
        )
        groups[rows] = rows[clusters - 1]
    return groups
