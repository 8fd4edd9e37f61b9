"""Building a `Dataset` from a source's listing: numbering classes and domains, and splitting."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trunkhub.console import log
from trunkhub.data.dataset import UNLABELLED, Dataset, ImageSet, renumber
from trunkhub.data.listing import (
    NO_SPLIT,
    SPLITS,
    Listing,
    natural_key,
    split_within,
    texts,
    tidy_name,
)


def assemble(listing: Listing, name: str, spec: str) -> Dataset:
    """Return the data set with the splits that its source states, and no others."""
    count = len(listing.paths)
    labels, classes = _number(listing.labels, count, listing.class_order)
    domain_labels, domains = _number(listing.domains, count)
    groups, _ = _encode(listing.groups, count)
    images = ImageSet(
        labels=labels,
        classes=classes,
        domain_labels=domain_labels,
        domains=domains,
        groups=groups,
        rows=np.arange(count),
        _reader=listing.reader,
        _paths=listing.paths,
        pixel_range=listing.pixel_range,
    )
    places = _places(listing.splits, groups)
    splits = {split: images.subset(places == index) for index, split in enumerate(SPLITS)}
    splits = {split: part for split, part in splits.items() if len(part)}
    class_sets = listing.class_sets or _few_shot_sets(splits)
    return Dataset(name, spec, images, splits, listing.notes, class_sets)


def _encode(column: pa.Array | None, count: int) -> tuple[NDArray[np.int64], pa.Array]:
    if column is None:
        return np.broadcast_to(np.int64(UNLABELLED), count), pa.array([], pa.string())
    encoded = pc.dictionary_encode(column)
    return encoded.indices.fill_null(UNLABELLED).to_numpy().astype(np.int64), encoded.dictionary


def _number(
    column: pa.Array | None, count: int, order: Sequence[str] | None = None
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Number the names in a column once for all splits, in `order` and then as timm would."""
    codes, distinct = _encode(column, count)
    if not (found := [tidy_name(name) for name in distinct.to_pylist()]):
        return codes, ()
    present = set(found) - {""}
    ordered = dict.fromkeys([*map(tidy_name, order or ()), *sorted(present, key=natural_key)])
    names = tuple(name for name in ordered if name in present)
    return renumber(codes, found, names), names


def _places(column: pa.Array | None, groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each row's index into SPLITS. A row with none follows its group, or else trains."""
    codes, distinct = _encode(column, len(groups))
    places = renumber(codes, distinct.to_pylist(), (*SPLITS, NO_SPLIT))
    of_group = np.zeros(groups.max() + 2, np.int64)  # the last entry is that of group -1
    stated = (places >= 0) & (places < len(SPLITS)) & (groups >= 0)
    of_group[groups[stated]] = places[stated]
    return np.where(places >= 0, places, of_group[groups])


def _few_shot_sets(splits: Mapping[str, ImageSet]) -> dict[str, tuple[str, ...]]:
    """Read splits that share no class as the base, validation and novel classes."""
    sets = {
        name: tuple(part.classes[label] for label in np.unique(part.labels) if label >= 0)
        for name, split in zip(("base", "val", "novel"), SPLITS, strict=True)
        if (part := splits.get(split))
    }
    members = [label for labels in sets.values() for label in labels]
    disjoint = len(members) == len(set(members))
    return sets if disjoint and sets.get("base") and sets.get("novel") else {}


def with_splits_of_paths(listing: Listing) -> Listing:
    """Give rows the splits that their folders name, or else their file names."""
    count = len(listing.paths)
    stated = texts([None]).take(np.zeros(count, int)) if listing.splits is None else listing.splits
    if (
        not stated.null_count
        or pc.any(pc.is_in(stated.cast(pa.string()), pa.array(SPLITS))).as_py()
    ):
        return listing
    rows = np.flatnonzero(stated.is_null().to_numpy(zero_copy_only=False)).tolist()
    if not pc.any(pc.match_substring(listing.paths, "train", ignore_case=True)).as_py():
        return listing
    for part in (posixpath.dirname, posixpath.basename):
        splits: list[str] = [NO_SPLIT] * count
        for row in rows:
            label = listing.labels[row].as_py() if listing.labels is not None else None
            names = part(listing.paths[row].as_py()).split("/")
            splits[row] = split_within("/".join(n for n in names if n != label)) or NO_SPLIT
        stray = [row for row in rows if splits[row] == NO_SPLIT]
        if "train" in splits and {"val", "test"} & set(splits) and 2 * len(stray) < len(rows):
            log.info("taking the splits from the images' paths; ::splits=sampled ignores them")
            if stray:
                message = "%d paths name no split, so they are in none, such as %s"
                log.warning(message, len(stray), listing.paths[stray[0]].as_py())
            return replace(listing, splits=texts(splits))
    return listing


def without_splits(listing: Listing) -> Listing:
    """Pool the source's splits. Images that are in none, or have no label, stay out."""
    unused = (
        [] if listing.splits is None else [pc.equal(listing.splits.cast(pa.string()), NO_SPLIT)]
    )
    unused += [] if listing.labels is None else [listing.labels.is_null()]
    splits = pc.if_else(reduce(pc.or_kleene, unused), NO_SPLIT, None) if unused else None
    return replace(listing, splits=splits, class_sets={})
