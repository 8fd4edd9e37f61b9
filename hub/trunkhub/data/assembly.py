"""From a source's rows to a data set: classes and domains numbered by name, and rows divided."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trunkhub.data.dataset import UNLABELLED, Dataset, ImageSet, renumber
from trunkhub.data.listing import NO_SPLIT, SPLITS, Listing, natural_key, tidy_name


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
