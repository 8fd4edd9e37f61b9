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
    labels, classes = _number(listing.labels, listing.class_order)
    domain_labels, domains = _number(listing.column("domain"))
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
    places = _places(listing.splits, groups)
    splits = {split: images.subset(places == index) for index, split in enumerate(SPLITS)}
    splits = {split: part for split, part in splits.items() if len(part)}
    class_sets = listing.class_sets or _few_shot_sets(splits)
    return Dataset(name, spec, images, splits, listing.notes, class_sets, listing.class_order or ())


def _number(
    column: Names, order: Sequence[str] | None = None
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Number the names in a column once for all splits, in `order` and then as timm would."""
    if not column.distinct:
        return column.codes, ()
    found = [tidy_name(name) for name in column.distinct]
    present = set(found) - {""}
    ordered = dict.fromkeys([*map(tidy_name, order or ()), *sorted(present, key=natural_key)])
    names = tuple(name for name in ordered if name in present)
    return renumber(column.codes, found, names), names


def _places(splits: Names, groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each row's index into SPLITS. A row with none follows its group, or else trains."""
    places = renumber(splits.codes, splits.distinct, (*SPLITS, NO_SPLIT))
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
    unstated = ~listing.splits.given
    if not unstated.any() or set(listing.splits.distinct) & set(SPLITS):
        return listing
    paths = listing.paths.tolist()
    if "train" not in "\n".join(paths).lower():
        return listing
    for parts in (slice(None, -1), slice(-1, None)):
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
