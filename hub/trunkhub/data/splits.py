"""Giving a data set the splits that its source lacks."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.errors import InputError
from trunkhub.data.dataset import UNLABELLED, Dataset, ImageSet
from trunkhub.data.grouping.groups import object_numbers, repeats_of, with_groups

HELD_OUT_FRACTION = 0.2
_SAMPLED = "of each class is held out as the test split"
_NOT_SAMPLED = "No test split can be sampled"


def hold_out(
    images: ImageSet, purpose: str, fraction: float = HELD_OUT_FRACTION
) -> NDArray[np.bool_]:
    """Sample a stratified held-out subset, such as a validation split.

    Each class gives at least one image but never all, and a group is never divided. Where the
    source states no groups, the images are read to find copies and repeated shots. Images are
    ranked by a hash of `purpose` and their path, so training and evaluation choose the same ones
    whatever their seeds.

    Args:
        images: The images to sample from.
        purpose: A name that seeds the sample, such as `val`.
        fraction: The fraction of each class to hold out, between 0 and 1.

    Returns:
        A boolean mask over `images` that is true for the held-out ones.
    """
    if not 0 < fraction < 1:
        raise InputError(f"the held-out fraction must lie between 0 and 1, not {fraction}")
    no_images = np.zeros(len(images), bool)
    return extend_hold_out(with_groups(images), purpose, fraction, kept=no_images, held=no_images)


def extend_hold_out(
    images: ImageSet,
    purpose: str,
    fraction: float,
    *,
    kept: NDArray[np.bool_],
    held: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Hold out whole groups, where some images are `kept` or `held` already and must stay so.

    A new image follows its group. If that lies on both sides, it is not held out.
    """
    objects = object_numbers(images)
    is_settled = np.isin(objects, objects[kept | held])
    held = held | (is_settled & ~np.isin(objects, objects[kept]))

    # Class 0 stands for the unlabelled images. Every other gives at least one, but never all.
    classes = images.labels + 1
    sizes = np.bincount(classes, minlength=1)
    wanted = np.minimum(np.maximum(np.round(sizes * fraction), 1), sizes - 1).astype(np.int64)
    wanted[0] = 0
    ranks = rank_paths(images.paths(), purpose)

    # A class with any group or settled image is sampled by group, and the others image by image.
    by_group = np.isin(classes, classes[(images.groups >= 0) | is_settled])
    held_by_image = _hold_out_images(images, ranks, wanted)
    if not by_group.any():
        return held_by_image
    is_undecided = by_group & ~is_settled & (images.labels != UNLABELLED)
    counts = np.bincount(classes[held], minlength=len(sizes))
    held_groups = _choose_groups(
        objects[is_undecided],
        classes[is_undecided],
        ranks[is_undecided],
        sizes,
        wanted,
        counts.tolist(),
    )
    return np.where(by_group, held | np.isin(objects, held_groups), held_by_image)


def _hold_out_images(
    images: ImageSet, ranks: NDArray[np.uint64], wanted: NDArray[np.int64]
) -> NDArray[np.bool_]:
    # Ranking by the relative place within a class and domain takes from all domains alike.
    strata = (images.labels + 1) * (len(images.domains) + 1) + images.domain_labels + 1
    relative = (places_within(strata, ranks) + 0.5) / np.bincount(strata)[strata]
    return places_within(images.labels, ranks, relative) < wanted[images.labels + 1]


def rank_paths(paths: Iterable[str], purpose: str) -> NDArray[np.uint64]:
    """Return a random number for each path that is the same on every machine."""
    texts = (f"{purpose}\0{path}".encode() for path in paths)
    digests = (hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.fromiter((int.from_bytes(digest, "little") for digest in digests), np.uint64)


def places_within(parts: NDArray[np.int64], *keys: NDArray[np.generic]) -> NDArray[np.int64]:
    """Rank the members of each part from 0, sorted by `keys`; the last is the primary key."""
    order = np.lexsort((*keys, parts))
    places = np.empty(len(parts), np.int64)
    places[order] = np.arange(len(parts)) - np.searchsorted(parts[order], parts[order])
    return places


def _choose_groups(
    objects: NDArray[np.int64],
    classes: NDArray[np.int64],
    ranks: NDArray[np.uint64],
    sizes: NDArray[np.int64],
    wanted: NDArray[np.int64],
    held: list[int],
) -> list[int]:
    """Take each group, in random order, that brings the classes nearer to their `wanted` counts.

    `sizes`, `wanted` and `held` count the images of each class. The others describe each image.
    """
    members: dict[int, Counter[int]] = {}
    first_ranks = []
    for index in np.argsort(ranks, kind="stable").tolist():
        group = int(objects[index])
        if group not in members:
            members[group] = Counter()
            first_ranks.append(ranks[index])
        members[group][int(classes[index])] += 1
    # A group's first image would put large groups first, so each draws a rank of its own.
    shuffled = rank_paths(map(str, first_ranks), "group")
    candidates = np.array(list(members), np.int64)[np.argsort(shuffled)].tolist()

    taken: set[int] = set()
    for filling_gaps in (False, True):  # the second round serves the classes that got nothing
        for group in candidates:
            counts = members[group].items()  # Pairs of a class `k` and its `n` images in the group.
            empties_a_class = any(held[k] + n == sizes[k] for k, n in counts)
            if group in taken or empties_a_class:
                continue
            if filling_gaps:
                is_useful = any(not held[k] for k, _ in counts)
            else:
                error_before = sum(abs(wanted[k] - held[k]) for k, _ in counts)
                error_after = sum(abs(wanted[k] - held[k] - n) for k, n in counts)
                is_useful = error_after < error_before
            if is_useful:
                taken.add(group)
                for k, n in counts:
                    held[k] += n
        # The smallest groups come first in the second round, as they overshoot the least.
        candidates.sort(key=lambda group: members[group].total())
    return list(taken)


def complete_splits(
    given: Mapping[str, ImageSet], *, seed: int = 0, test_size: float = HELD_OUT_FRACTION
) -> tuple[dict[str, ImageSet], tuple[str, ...]]:
    """Make sure of a labelled `test` split, and return the splits with notes on what was done."""
    splits = {name: images for name, images in given.items() if len(images)}
    notes = []
    if any(map(_has_labels, splits.values())):
        for name in ("val", "test"):
            if name in splits and not _has_labels(splits[name]):
                del splits[name]
                notes.append(f"The source's {name} images have no labels and are not scored.")

    if "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")
        notes.append("The validation split serves as the test split.")
    elif test_size and splits.keys() == {"train"} and _has_labels(splits["train"]):
        splits, draw_notes = _draw_test_split(with_groups(splits["train"]), seed, test_size)
        notes += draw_notes
    return splits, tuple(notes)


def _draw_test_split(
    images: ImageSet, seed: int, test_size: float
) -> tuple[dict[str, ImageSet], list[str]]:
    held = hold_out(images, purpose_of_test_split(seed), test_size)
    # Only a source's own groups can divide copies.
    copies = repeats_of(images, ~held) if held.any() else held
    splits = {"train": images.subset(~held), "test": images.subset(held & ~copies)}
    notes = [note_on_draw(images, held, seed, test_size)]
    if copies.any():
        notes.append(f"Left out of it as copies of training images: {copies.sum()} images.")
    return {name: part for name, part in splits.items() if len(part)}, notes


def purpose_of_test_split(seed: int) -> str:
    return f"test {seed}" if seed else "test"


def note_on_draw(images: ImageSet, held: NDArray[np.bool_], seed: int, test_size: float) -> str:
    """Say how a test split was drawn, in the words that `is_sampled` knows."""
    has_groups = (images.groups >= 0).any()
    if held.any():
        how = f"split seed {seed}, whole groups" if has_groups else f"split seed {seed}"
        return f"{test_size:.0%} {_SAMPLED} ({how})."
    if has_groups:
        return (
            f"{_NOT_SAMPLED}: a class needs two groups to spare one. "
            "If the images of a group show different objects, add ::group=none."
        )
    return f"{_NOT_SAMPLED}: a class needs two images to spare one."


def is_note_on_draw(note: str) -> bool:
    return _SAMPLED in note or _NOT_SAMPLED in note


def is_sampled(dataset: Dataset, split: str) -> bool:
    """Tell a split that trunkhub samples from one that the source states. A pack keeps the note."""
    if split == "val":
        return "val" not in dataset.splits
    return split == "test" and any(_SAMPLED in note for note in dataset.notes)


def _has_labels(images: ImageSet) -> bool:
    return bool((images.labels != UNLABELLED).any())
