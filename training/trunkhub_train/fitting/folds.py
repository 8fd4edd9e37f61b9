"""Which training images each validation fold fits, and which it holds out."""

from dataclasses import dataclass, field

import numpy as np

from trunkhub.core.randomness import random_bits
from trunkhub.data.splits import places_within
from trunkhub_export.arrays import Ints, Mask
from trunkhub_train.fitting.splitting import Split
from trunkhub_train.options import Favour

FOLDS = 4
NEVER_HELD = -1
MOST_FITTED = 12_000
_FEWEST_CLASSES = {"new": 6, "both": 12, "known": 12}
"""With fewer, a fold has too few held-out classes to say anything about new ones."""


def _no_rows() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Fold:
    fitted: Ints
    held: Ints = field(default_factory=_no_rows)
    """Other objects of the fitted classes."""
    new: Ints = field(default_factory=_no_rows)
    """The images of classes that are not fitted at all."""


@dataclass(frozen=True)
class Validation:
    """Every array has an entry for each image of the run, test images included."""

    labels: Ints
    objects: Ints
    order: Ints
    """A random order that rests on the images' contents, not on their names."""
    fold_numbers: Ints
    """The fold that holds an image out. Test images are in none, and are never fitted."""
    train: Ints
    favour: Favour
    seed: int = 0

    @property
    def num_classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def visible(self) -> Ints:
        """The training and validation images."""
        return np.flatnonzero(self._usable(None))

    def image_folds(self, without: int | None = None) -> list[Fold]:
        """Hold out some objects of every class. The fold `without` takes no part at all."""
        usable = self._usable(without)
        folds = []
        for number in np.setdiff1d(self.fold_numbers[usable], NEVER_HELD).tolist():
            fitted = self._fitted(usable & (self.fold_numbers != number))
            is_held = usable & (self.fold_numbers == number)
            held = np.flatnonzero(is_held & np.isin(self.labels, self.labels[fitted]))
            if len(held) and len(np.unique(self.labels[fitted])) > 1:
                folds.append(Fold(fitted, held))
        return folds

    def class_folds(self, without: int | None = None) -> list[Fold]:
        """Hold out each half of the classes, if there are enough of them."""
        usable = self._usable(without)
        classes = self._divisible_classes()
        if len(classes) < _FEWEST_CLASSES[self.favour]:
            return []
        halves = [np.isin(self.labels, classes[half::2]) for half in (0, 1)]
        return [
            Fold(self._fitted(usable & ~is_new), new=self.thinned(np.flatnonzero(usable & is_new)))
            for is_new in halves
        ]

    def trial_fold(self) -> Fold:
        """Fine-tuning can afford one fold, so that one holds out both objects and classes."""
        first = self.image_folds()[0]
        new_classes = self._divisible_classes()[::4] if self.class_folds() else _no_rows()
        is_new = np.isin(self.labels, new_classes)
        new = self.thinned(np.flatnonzero(self._usable(None) & is_new))
        return Fold(first.fitted[~is_new[first.fitted]], first.held[~is_new[first.held]], new)

    def thinned(self, rows: Ints, most: int = MOST_FITTED) -> Ints:
        """Bound the work by thinning the largest classes."""
        if len(rows) <= most:
            return rows
        places = places_within(self.labels[rows].astype(np.int64), self.order[rows])
        return rows[places <= max(5, np.sort(places)[most])]

    def _usable(self, without: int | None) -> Mask:
        usable = self.fold_numbers != NEVER_HELD
        usable[self.train] = True
        return usable if without is None else usable & (self.fold_numbers != without)

    def _fitted(self, allowed: Mask) -> Ints:
        return self.thinned(self.train[allowed[self.train]])

    def _divisible_classes(self) -> Ints:
        """Return the classes that have images to hold out, in a random order."""
        held = np.flatnonzero(self.fold_numbers != NEVER_HELD)
        return np.random.default_rng(self.seed).permutation(np.unique(self.labels[held]))


def plan_validation(split: Split, favour: Favour, seed: int) -> Validation:
    """Deal the training objects into folds. The data's own validation split is the only fold."""
    train = split.rows("train")
    contents = np.frombuffer(split.images.digests().tobytes(), np.uint64)[::2]
    order = np.argsort(np.argsort(random_bits("folds", seed, contents), kind="stable"))
    fold_numbers = np.full(len(split.images), NEVER_HELD)
    if len(split.rows("val")):
        fold_numbers[split.rows("val")] = 0
    else:
        shuffled = train[np.argsort(order[train])]
        fold_numbers[shuffled] = deal_into_folds(split.labels[shuffled], split.objects[shuffled])
    return Validation(split.labels, split.objects, order, fold_numbers, train, favour, seed)


def deal_into_folds(labels: Ints, objects: Ints) -> Ints:
    """Give each object, the largest first, to the fold that has the fewest images of its class.

    The only object of a class is never held out, as nothing would be left to learn it from.
    """
    _, firsts, members, sizes = np.unique(
        objects, return_index=True, return_inverse=True, return_counts=True
    )
    objects_of_class = np.unique(np.column_stack([labels, members]), axis=0)
    is_alone = np.bincount(objects_of_class[:, 0])[objects_of_class[:, 0]] == 1
    never_held = set(objects_of_class[is_alone, 1].tolist())

    counts = np.zeros((labels.max() + 1, FOLDS), int)
    totals = np.zeros(FOLDS, int)
    numbers = np.full(len(firsts), NEVER_HELD)
    for each in np.lexsort((firsts, -sizes)).tolist():
        if each not in never_held:
            label = labels[firsts[each]]
            numbers[each] = np.lexsort((totals, counts[label]))[0]
            counts[label, numbers[each]] += sizes[each]
            totals[numbers[each]] += sizes[each]
    return numbers[members]
