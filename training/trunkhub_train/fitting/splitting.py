"""Dividing the images by object, so that the test score holds on objects that come later."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trunkhub import Dataset, ImageSet, InputError
from trunkhub.core.console import log
from trunkhub.data.dataset import concatenate
from trunkhub.data.digests import Digests
from trunkhub.data.grouping.groups import object_numbers, repeats_of, with_groups
from trunkhub.data.grouping.links import Closeness, Links, close_pairs
from trunkhub.data.resolver import draw_options
from trunkhub.data.splits import (
    extend_hold_out,
    is_note_on_draw,
    is_sampled,
    note_on_draw,
    purpose_of_test_split,
)
from trunkhub.formats.split import FAULTY, REPEAT, StoredSplit
from trunkhub_export.arrays import Floats, Ints, l2_normalize
from trunkhub_export.head import class_sums

_ALIGNED = Closeness(strict=0.35, lenient=0.65, full_from=0.07)
_UNALIGNED = Closeness(strict=0.1, lenient=0.1)
_RICH_DIMENSIONS = 50  # about as many as DINOv2's patches vary in, for which those limits hold
_MOST_SAMPLED = 1000


@dataclass(frozen=True)
class Split:
    """Every image of the run, in the source's order, with its group and its side."""

    images: ImageSet
    sides: np.ndarray
    """`train`, `val`, `test` or `REPEAT`."""
    source: Dataset
    notes: tuple[str, ...]
    draw: str

    def rows(self, side: str) -> Ints:
        return np.flatnonzero(self.sides == side)

    @cached_property
    def dataset(self) -> Dataset:
        parts = {side: self.images.subset(self.rows(side)) for side in ("train", "val", "test")}
        splits = {side: part for side, part in parts.items() if len(part)}
        return replace(self.source, splits=splits, notes=self.notes)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The model's classes: those that have a training image."""
        learnt = np.unique(self.images.labels[self.rows("train")])
        return tuple(self.images.classes[label] for label in learnt)

    @cached_property
    def labels(self) -> Ints:
        return self.images.labels_in(self.classes)

    @cached_property
    def objects(self) -> Ints:
        return object_numbers(self.images)

    def to_store(self, faulty: Digests) -> StoredSplit:
        digests = np.concatenate([self.images.digests(), faulty])
        sides = np.concatenate([self.sides, np.full(len(faulty), FAULTY)])
        groups = np.concatenate([self.images.groups, np.full(len(faulty), -1)])
        order = np.lexsort((sides != "train", digests))  # of copies, the trained one counts
        kept = order[np.unique(digests[order], return_index=True)[1]]
        return StoredSplit(digests[kept], sides[kept], groups[kept], self.draw)


def all_images(data: Dataset) -> tuple[ImageSet, np.ndarray]:
    """Return the images of all splits in the source's order, and the split of each."""
    images = concatenate(*data.splits.values())
    sides = np.repeat(list(data.splits), [len(part) for part in data.splits.values()])
    order = np.argsort(images.rows)
    return images.subset(order), sides[order]


def split_by_object(
    data: Dataset, layout: Floats, earlier: StoredSplit | None, seen_by_start: Digests
) -> Split:
    """Group the images, and draw the test split anew or else clear the stated one of repeats.

    Args:
        data: The checked data.
        layout: The backbone's coarse patch features of `all_images`.
        earlier: The split of the run's earlier model, whose images keep their sides.
        seen_by_start: The images that a pretrained model was fitted to, which can test nothing.
    """
    images, sides = all_images(data)
    # A pack keeps the note of its draw, but its splits are stated from then on.
    is_drawn = is_sampled(data, "test") and images.is_grouped and set(sides) == {"train", "test"}
    if not data.images.is_grouped:
        ungrouped = replace(images, groups=np.full(len(images), -1), groups_known=False)
        images = with_groups(ungrouped, patch_links(layout, images.labels))
        _log_groups(images)
    was_seen = np.isin(images.digests(), seen_by_start)

    notes = list(data.notes)
    draw = ""
    if is_drawn:
        seed, fraction = draw_options(data)
        draw = f"split_seed={seed}::test_size={fraction}"
        old_sides = np.full(len(images), "")
        if earlier is not None and earlier.draw == draw:
            old_sides, _ = earlier.look_up(images.digests())
        held = np.isin(old_sides, ("test", REPEAT))
        kept = (old_sides == "train") | (was_seen & ~held & ~was_seen.all())
        held = extend_hold_out(images, purpose_of_test_split(seed), fraction, kept=kept, held=held)
        sides = np.where(held, "test", "train")
        notes = [note for note in notes if not is_note_on_draw(note)]
        notes.insert(0, note_on_draw(images, held, seed, fraction))

    is_repeat = (sides != "train") & (was_seen | repeats_of(images, sides == "train"))
    if is_repeat.any():
        _check_some_are_new(is_repeat[sides == "test"], data.name)
        notes.append(
            f"Left out, as they repeat an image that is trained on: {is_repeat.sum()} of the "
            f"{np.count_nonzero(sides != 'train')} held-out images."
        )
        log.warning("%s One is %s", notes[-1], images.path(int(is_repeat.argmax())))
    return Split(images, np.where(is_repeat, REPEAT, sides), data, tuple(notes), draw)


def patch_links(layout: Floats, labels: Ints) -> Links:
    """Link images whose patches agree place by place, or very closely on average.

    An embedding says that two images are of one kind. The patches say that they show one object.
    Their average finds a copy that was both mirrored and cropped.
    """
    labels = labels.astype(np.int64)
    descriptors = layout.reshape(len(layout), -1)
    # The fewer directions the features vary in, the closer two unrelated images come by chance:
    # in d dimensions, a ratio r of distances is about as rare as r ** (d / 2).
    power = max(1.0, _RICH_DIMENSIONS / effective_dimensions(descriptors, labels))
    aligned = close_pairs(descriptors, labels, _tightened(_ALIGNED, power))
    averages = layout.mean(axis=1, dtype=np.float32)
    unaligned = close_pairs(averages, labels, _tightened(_UNALIGNED, power))
    return np.concatenate([aligned, unaligned], axis=1)


def _tightened(closeness: Closeness, power: float) -> Closeness:
    return closeness._replace(strict=closeness.strict**power, lenient=closeness.lenient**power)


def effective_dimensions(descriptors: Floats, labels: Ints) -> float:
    """Estimate in how many directions the images of a class differ.

    In d dimensions, the squared cosine of two random directions averages 1 / d.
    """
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    rows = rows[np.argsort(labels[rows], kind="stable")][:_MOST_SAMPLED]
    if not len(rows):
        return _RICH_DIMENSIONS
    units = l2_normalize(descriptors[rows].astype(np.float32))
    _, members, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    means = class_sums(units, members, len(sizes)) / sizes[:, None]
    residuals = l2_normalize(units - means[members])
    cosines = (residuals @ residuals.T)[np.triu_indices(len(rows), k=1)]
    return 1 / max(float(np.mean(cosines**2)), 1e-6)


def _check_some_are_new(is_repeat: np.ndarray, name: str) -> None:
    if len(is_repeat) and is_repeat.all():
        raise InputError(
            f"all {len(is_repeat)} test images of {name} are copies or repeated shots of images "
            "that the model or its start trained on; add images of other objects, add "
            "::splits=sampled to draw a new split, or ::group=none if these are other objects"
        )


def _log_groups(images: ImageSet) -> None:
    grouped = images.groups[images.groups >= 0]
    if len(grouped):
        message = "%d of the %d images are copies or repeated shots, of %d objects"
        log.info(message, len(grouped), len(images), len(np.unique(grouped)))
