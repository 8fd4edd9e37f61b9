"""Splits and names that are customary for a data set, but that its files do not state."""

from dataclasses import replace

import numpy as np

from trunkhub.core.errors import InputError
from trunkhub.data.listing import NO_SPLIT, SPLITS, Listing
from trunkhub.data.names import Names
from trunkhub.data.splits import places_within, rank_paths

_CALTECH_TRAINING = 30
# Ravi and Larochelle's division of miniImageNet; the other 64 classes are the base.
_MINI_VAL = (
    *("n01855672", "n02091244", "n02114548", "n02138441", "n02174001", "n02950826", "n02971356"),
    *("n02981792", "n03075370", "n03417042", "n03535780", "n03584254", "n03770439", "n03773504"),
    *("n03980874", "n09256479"),
)
_MINI_NOVEL = (
    *("n01930112", "n01981276", "n02099601", "n02110063", "n02110341", "n02116738", "n02129165"),
    *("n02219486", "n02443484", "n02871525", "n03127925", "n03146219", "n03272010", "n03544143"),
    *("n03775546", "n04146614", "n04149813", "n04418357", "n04522168", "n07613480"),
)
_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def as_clothes(listing: Listing) -> Listing:
    """Name Fashion-MNIST's classes, if the source only numbers them."""
    numbers = tuple(map(str, range(len(_CLOTHES))))
    if listing.class_order != numbers:
        return listing
    labels = listing.labels.renamed(lambda number: _CLOTHES[int(number)])
    return replace(listing.with_columns(label=labels), class_order=_CLOTHES)


def caltech_split(listing: Listing) -> Listing:
    """Train on 30 images a class and test on the rest, unless the source has a test split."""
    if not listing.labels.distinct or {"val", "test"} & set(listing.splits.distinct):
        return listing
    places = places_within(listing.labels.codes, rank_paths(listing.paths.tolist(), "caltech"))
    splits = Names.of(np.where(places < _CALTECH_TRAINING, "train", "test").tolist())
    note = (
        f"{_CALTECH_TRAINING} seeded images a class are the train split, the rest the test split."
    )
    return listing.with_columns(split=splits).with_note(note)


def cub_class_sets(listing: Listing) -> Listing:
    """Divide CUB's numbered classes 100/50/50, as Chen et al. (2019) do."""
    classes = tuple(_classes(listing))
    if not all(name[:3].isdecimal() for name in classes):
        return listing
    remainders = {"base": (1, 3), "val": (2,), "novel": (0,)}
    sets = {
        part: tuple(name for name in classes if int(name[:3]) % 4 in wanted)
        for part, wanted in remainders.items()
    }
    return replace(listing, class_sets=sets)


def cub_few_shot(listing: Listing) -> Listing:
    listing = cub_class_sets(listing)
    if not listing.class_sets:
        raise InputError("CUB's classes must keep their numbers, as in 001.Black_footed_Albatross")
    return _split_by_class(listing)


def mini_imagenet_few_shot(listing: Listing) -> Listing:
    classes = _classes(listing)
    if set(classes).isdisjoint(_MINI_NOVEL):  # named otherwise, so only its own splits can tell
        return listing
    sets = {
        "base": tuple(name for name in classes if name not in _MINI_VAL + _MINI_NOVEL),
        "val": tuple(name for name in classes if name in _MINI_VAL),
        "novel": tuple(name for name in classes if name in _MINI_NOVEL),
    }
    return _split_by_class(replace(listing, class_sets=sets))


def in_sorted_order(listing: Listing) -> Listing:
    """Number the classes as their folders sort, which published class lists assume."""
    return replace(listing, class_order=None)


def _classes(listing: Listing) -> list[str]:
    return sorted(listing.labels.distinct)


def _split_by_class(listing: Listing) -> Listing:
    parts = zip(SPLITS, listing.class_sets.values(), strict=True)
    split_of = {name: split for split, names in parts for name in names}
    splits = listing.labels.renamed(split_of.get).filled(NO_SPLIT)
    note = "The train, val and test splits are all images of the base, val and novel classes."
    return listing.with_columns(split=splits).with_note(note)
