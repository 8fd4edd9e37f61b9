"""Building a `Dataset` from a source's listing: numbering classes and domains, and splitting."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.console import log
from trunkhub.data.dataset import Dataset, ImageSet, renumber
from trunkhub.data.listing import NO_SPLIT, SPLITS, Listing, natural_key, split_within, tidy_name
from trunkhub.data.names import Names
from trunkhub.data.ranges import SourceRange


def assemble(listing: Listing, name: str, spec: str) -> Dataset:
    """Return the data set with the splits that its source states, and no others."""
    labels, classes = _encode_names(listing.labels, listing.class_order)
    domain_labels, domains = _encode_names(listing.column("domain"))
    groups = listing.column("group").codes
    images = ImageSet(
        labels=labels,
        classes=classes,
        domain_labels=domain_labels,
        domains=domains,
        groups=groups,
        rows=np.arange(len(listing.paths)),
        _reader=listing.reader,
        _paths=listing.paths,
        _source_range=SourceRange(listing.reader, listing.paths),
        pixel_range=listing.pixel_range,
    )

    split_indices = _split_indices(listing.splits, groups)
    splits = {}
    for index, split in enumerate(SPLITS):
        part = images.subset(split_indices == index)
        if len(part):
            splits[split] = part

    class_sets = listing.class_sets or _few_shot_sets(splits)
    return Dataset(name, spec, images, splits, listing.notes, class_sets, listing.class_order or ())


def _encode_names(
    column: Names, order: Sequence[str] | None = None
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Return each row's index and the names: those in `order` first, the rest in timm's order."""
    if not column.distinct:
        return column.codes, ()
    tidy_names = [tidy_name(name) for name in column.distinct]
    present = set(tidy_names) - {""}
    ordered = dict.fromkeys([*map(tidy_name, order or ()), *sorted(present, key=natural_key)])
    names = tuple(name for name in ordered if name in present)
    return renumber(column.codes, tidy_names, names), names


def _split_indices(splits: Names, groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each row's index into SPLITS. A row with no split takes its group's, or train."""
    indices = renumber(splits.codes, splits.distinct, (*SPLITS, NO_SPLIT))
    split_of_group = np.zeros(groups.max() + 2, np.int64)  # the last entry is that of group -1
    stated = (indices >= 0) & (indices < len(SPLITS)) & (groups >= 0)
    split_of_group[groups[stated]] = indices[stated]
    return np.where(indices >= 0, indices, split_of_group[groups])


def _few_shot_sets(splits: Mapping[str, ImageSet]) -> dict[str, tuple[str, ...]]:
    """Read splits that share no class as the base, validation and novel classes."""
    sets = {}
    for name, split in zip(("base", "val", "novel"), SPLITS, strict=True):
        part = splits.get(split)
        if part:
            sets[name] = tuple(
                part.classes[label] for label in np.unique(part.labels) if label >= 0
            )

    members = [label for labels in sets.values() for label in labels]
    disjoint = len(members) == len(set(members))
    return sets if disjoint and sets.get("base") and sets.get("novel") else {}


def with_splits_of_paths(listing: Listing) -> Listing:
    """Give rows the splits that their folders name, or else their file names."""
    unstated = ~listing.splits.given
    if not unstated.any() or set(listing.splits.distinct) & set(SPLITS):
        return listing
    paths = listing.paths.tolist()
    if "train" not in "\n".join(paths).lower():
        return listing

    # The folders of the paths are tried first, and then the file names.
    folders = slice(None, -1)
    file_name = slice(-1, None)
    for parts in (folders, file_name):
        # A class may be called "train" too.
        named = Names.of(
            "/".join(name for name in path.split("/")[parts] if name != label)
            for path, label in zip(paths, listing.labels, strict=True)
        )
        splits = named.renamed(split_within).replaced(~unstated, None)
        stray = unstated & ~splits.given
        has_both = "train" in splits.distinct and len(splits.distinct) > 1
        if has_both and 2 * stray.sum() < unstated.sum():
            log.info("taking the splits from the images' paths; ::splits=sampled ignores them")
            if stray.any():
                message = "%d paths name no split, so they are in none, such as %s"
                log.warning(message, stray.sum(), paths[stray.argmax()])
            return listing.with_columns(split=splits.filled(NO_SPLIT))
    return listing


def without_splits(listing: Listing) -> Listing:
    """Pool the source's splits. Images that are in none, or have no label, stay out."""
    unused = listing.splits.matching(NO_SPLIT.__eq__)
    if listing.labels.distinct:
        unused |= ~listing.labels.given
    splits = Names.repeated(None, len(unused)).replaced(unused, NO_SPLIT)
    return replace(listing.with_columns(split=splits), class_sets={})
