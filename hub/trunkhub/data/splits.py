"""Giving a data set the splits that its source lacks."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from trunkhub.data.dataset import UNLABELLED, ImageSet
from trunkhub.errors import InputError

HELD_OUT_SHARE = 0.2


def hold_out(images: ImageSet, purpose: str, share: float = HELD_OUT_SHARE) -> NDArray[np.bool_]:
    """Mark `share` of each class: at least one image, never all, and never part of a group.

    Images are ranked by a hash of `purpose` and their path. So training and evaluation agree on
    the choice whatever their seeds. Without groups, a class's draw ignores the other classes.
    """
    if not 0 < share < 1:
        raise InputError(f"the held-out share must lie between 0 and 1, not {share}")
    ranks = rank_paths(images.paths(), purpose)
    sizes = np.bincount(images.labels + 1, minlength=1)  # the unlabelled come first
    wanted = np.minimum(np.maximum(np.round(sizes * share), 1), sizes - 1).astype(np.int64)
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
    """Number the members of each part from 0, in the order of `keys`, of which the last leads."""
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
    held, taken = [0] * len(sizes), set[int]()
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
    given: Mapping[str, ImageSet], *, seed: int = 0, share: float = HELD_OUT_SHARE
) -> tuple[dict[str, ImageSet], tuple[str, ...]]:
    """Make sure of a labelled `test` split, and return the splits with notes on what was done."""
    splits, notes = {name: images for name, images in given.items() if len(images)}, []
    if any(map(_has_labels, splits.values())):
        for name in ("val", "test"):
            if name in splits and not _has_labels(splits[name]):
                del splits[name]
                notes.append(f"The source's {name} images have no labels and are not scored.")
    if "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")
        notes.append("The validation split serves as the test split.")
    elif share and splits.keys() == {"train"} and _has_labels(train := splits["train"]):
        held = hold_out(train, f"test {seed}" if seed else "test", share)
        grouped = (train.groups >= 0).any()
        if held.any():
            splits["train"], splits["test"] = train.subset(~held), train.subset(held)
            how = f"split seed {seed}, whole groups" if grouped else f"split seed {seed}"
            notes.append(f"{share:.0%} of each class is held out as the test split ({how}).")
        else:
            unit = "groups" if grouped else "images"
            notes.append(f"No test split can be drawn: a class needs two {unit} to spare one.")
    return splits, tuple(notes)


def _has_labels(images: ImageSet) -> bool:
    return bool((images.labels != UNLABELLED).any())
