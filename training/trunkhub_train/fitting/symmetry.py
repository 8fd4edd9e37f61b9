"""Finding out which mirror images of the training images keep their labels."""

from enum import Enum, auto

import numpy as np

from trunkhub import ImageSet
from trunkhub_export.arrays import Floats, Ints, l2_normalize
from trunkhub_export.head import class_sums
from trunkhub_train.fitting.activations import Activations, activations_of, batches_of
from trunkhub_train.fitting.descent import BalancedBatches
from trunkhub_train.fitting.folds import Validation
from trunkhub_train.fitting.scoring import Candidate, head_of

# Axes of an (N, 3, H, W) batch.
TOP_TO_BOTTOM = (2,)
LEFT_TO_RIGHT = (3,)

_FEWEST_PROBES = 128
_PROBES_A_CLASS = 3
# Where no side is up, about half of the images come closer to their class when they are flipped.
# That share was 0.37 to 0.55 for leaves, solar cells and tiles, and under 0.14 for everyday things.
_LEAST_SHARE_WITHOUT_A_TOP = 0.3


class Symmetry(Enum):
    NONE = auto()
    """A mirror turns one class into another, as it does left and right shoes."""
    LEFT_RIGHT = auto()
    """The images have a top, as products on a shelf do."""
    BOTH_WAYS = auto()
    """Every mirror image is a new example, as with cells and surfaces."""


def find_symmetry(winner: Candidate, images: ImageSet, validation: Validation) -> Symmetry:
    """Show the chosen frozen candidate some mirrored validation images.

    The backbone's own embedding would not do: DINOv2's is almost the same for left and right
    arrows, which attention pooling tells apart.
    """
    labels = validation.labels
    embedder = winner.embedder
    folds = validation.image_folds()
    heads = [
        head_of(winner, embedder.embed(winner.route, fold.fitted), fold, validation)
        for fold in folds
    ]
    held = np.unique(np.concatenate([fold.held for fold in folds]))
    count = max(_FEWEST_PROBES, _PROBES_A_CLASS * validation.num_classes)
    probes = np.unique(BalancedBatches(held, labels, count)(step=0))

    def mirror(axes: tuple[int, ...]) -> Activations:
        batches = batches_of(winner.backbone, images, probes)
        return activations_of(winner.backbone, (pixels.flip(axes) for _, pixels in batches))

    def changes_labels(mirrored: Activations) -> bool:
        # A fold names only what it held out, as it would know its own images in any mirror.
        answers = np.empty(len(probes), np.int64)
        for fold, head in zip(folds, heads, strict=True):
            places = np.flatnonzero(np.isin(probes, fold.held))
            embeddings = embedder.embed_from(mirrored, places, winner.route, fold.fitted)
            answers[places] = head(embeddings).argmax(axis=1)
        return swaps_two_classes(labels[probes], answers)

    if changes_labels(mirror(LEFT_TO_RIGHT)):
        return Symmetry.NONE

    upside_down = mirror(TOP_TO_BOTTOM)
    pooled = embedder.activations.pooled
    visible = validation.visible
    sums = class_sums(pooled[visible], labels[visible], validation.num_classes)
    share = _share_that_gets_closer(pooled[probes], upside_down.pooled, sums[labels[probes]])
    if share < _LEAST_SHARE_WITHOUT_A_TOP or changes_labels(upside_down):
        return Symmetry.LEFT_RIGHT
    return Symmetry.BOTH_WAYS


def swaps_two_classes(labels: Ints, answers: Ints) -> bool:
    """Say whether most images of two classes are named as each other.

    A mirror undoes itself, so it swaps classes in pairs. Ordinary mistakes seldom go both ways.
    """
    pairs, counts = np.unique(np.column_stack([labels, answers]), axis=0, return_counts=True)
    is_majority = 2 * counts > np.bincount(labels)[pairs[:, 0]]
    usual_answer = dict(pairs[is_majority].tolist())
    return any(
        answer != label and usual_answer.get(answer) == label
        for label, answer in usual_answer.items()
    )


def _share_that_gets_closer(upright: Floats, flipped: Floats, sums_of_class: Floats) -> float:
    """Return the share of images that a flip moves towards their class. All arrays are (N, D)."""
    upright = l2_normalize(upright)
    movement = l2_normalize(flipped) - upright
    classmates = sums_of_class - upright  # without the image itself
    return float(((movement * classmates).sum(axis=1) > 0).mean())
