"""Giving a data set the splits that its source lacks."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from trunkhub.data.dataset import UNLABELLED, Dataset, ImageSet
from trunkhub.errors import InputError

HELD_OUT_FRACTION = 0.2
_SAMPLED = "of each class is held out as the test split"


def hold_out(
    images: ImageSet,
    purpose: str,
    fraction: float = HELD_OUT_FRACTION,
    *,
    share: float | None = None,
) -> NDArray[np.bool_]:
    """Sample a stratified held-out subset, such as a validation split.

    Each class gives at least one image but never all, and a group is never divided. Images are
    ranked by a hash of `purpose` and their path, so training and evaluation choose the same ones
    whatever their seeds. Without groups, a class's sample does not depend on the other classes.

    Args:
        images: The images to sample from.
        purpose: A name that seeds the sample, such as `val`.
        fraction: The fraction of each class to hold out, between 0 and 1.

    Returns:
        A boolean mask over `images` that is true for the held-out ones.
    """
    if share is not None:  # an alias of `fraction`
        fraction = share
    if not 0 < fraction < 1:
        raise InputError(f"the held-out fraction must lie between 0 and 1, not {fraction}")
    ranks = rank_paths(images.paths(), purpose)
    sizes = np.bincount(images.labels + 1, minlength=1)  # the unlabelled come first
    wanted = np.minimum(np.maximum(np.round(sizes * fraction), 1), sizes - 1).astype(np.int64)
    wanted[0] = 0
    if (images.groups >= 0).any():
        return _hold_out_groups(images, ranks, sizes.tolist(), wanted.tolist())
    # Ranking by the relative place within a class and domain takes from all domains alike.
    cells = (images.labels + 1) * (len(images.domains) + 1) + images.domain_labels + 1
    relative = (places_within(cells, ranks) + 0.5) / np.bincount(cells)[cells]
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


def _hold_out_groups(
    images: ImageSet, ranks: NDArray[np.uint64], sizes: list[int], wanted: list[int]
) -> NDArray[np.bool_]:
    """Take each group, in random order, that brings the classes nearer to their `wanted` counts."""
    units = np.where(images.groups >= 0, images.groups, -1 - np.arange(len(images)))
    order = np.argsort(ranks, kind="stable")
    members: dict[int, list[int]] = {}
    for unit, label in zip(units[order].tolist(), images.labels[order].tolist(), strict=True):
        if label != UNLABELLED:
            members.setdefault(unit, []).append(label + 1)
    # A group's first image would put large groups first, so each draws a rank of its own.
    shuffled = rank_paths(map(str, ranks[order][_firsts(units[order], members)]), "group")
    candidates = np.array(list(members), np.int64)[np.argsort(shuffled)].tolist()
    held = [0] * len(sizes)
    taken: set[int] = set()
    for filling_gaps in (False, True):
        for unit in candidates:
            counts = Counter(members[unit]).items()
            if unit in taken or any(held[k] + n == sizes[k] for k, n in counts):
                continue
            gain = sum(abs(wanted[k] - held[k]) - abs(wanted[k] - held[k] - n) for k, n in counts)
            if any(not held[k] for k, _ in counts) if filling_gaps else gain > 0:
                taken.add(unit)
                for k, n in counts:
                    held[k] += n
        candidates.sort(key=lambda unit: len(members[unit]))
    return np.isin(units, list(taken))


def _firsts(values: NDArray[np.int64], sought: Iterable[int]) -> NDArray[np.int64]:
    """Return where each of `sought` first occurs in `values`."""
    distinct, firsts = np.unique(values, return_index=True)
    return firsts[np.searchsorted(distinct, list(sought))]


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
    elif test_size and splits.keys() == {"train"} and _has_labels(train := splits["train"]):
        held = hold_out(train, f"test {seed}" if seed else "test", test_size)
        grouped = (train.groups >= 0).any()
        if held.any():
            # Copies leave the test split without joining `train`, which so rests on paths alone.
            digests = train.digests()
            copies = held & (digests != b"") & np.isin(digests, digests[~held])
            splits["train"], splits["test"] = train.subset(~held), train.subset(held & ~copies)
            how = f"split seed {seed}, whole groups" if grouped else f"split seed {seed}"
            notes.append(f"{test_size:.0%} {_SAMPLED} ({how}).")
            if copies.any():
                notes.append(f"Left out of it as copies of training images: {copies.sum()} images.")
            if not len(splits["test"]):
                del splits["test"]
        else:
            unit = "groups" if grouped else "images"
            notes.append(f"No test split can be sampled: a class needs two {unit} to spare one.")
    return splits, tuple(notes)


def is_sampled(dataset: Dataset, split: str) -> bool:
    """Tell a split that trunkhub samples from one that the source states. A pack keeps the note."""
    if split == "val":
        return "val" not in dataset.splits
    return split == "test" and any(_SAMPLED in note for note in dataset.notes)


def _has_labels(images: ImageSet) -> bool:
    return bool((images.labels != UNLABELLED).any())
