"""What the names of a set's shards say about it."""

import posixpath
from collections.abc import Sequence

from trunkhub.console import log
from trunkhub.data.listing import NO_SPLIT, split_within
from trunkhub.errors import InputError


def splits_of_files(names: Sequence[str]) -> list[str | None]:
    """Return each shard's split. Beside named splits, others such as `extra` are not used."""
    splits = [split_within(name) for name in names]
    if not any(splits) or all(splits):
        return splits
    log.warning("%s names no split, so it is not trained on or scored", names[splits.index(None)])
    return [split or NO_SPLIT for split in splits]


def check_one_set(names: Sequence[str], source: object) -> None:
    """Refuse shards of several configurations, which repeat their splits in different folders."""
    homes = set()
    for name in names:
        if split_within(name) == "train":
            home = posixpath.dirname(name)
            homes.add(posixpath.dirname(home) if split_within(posixpath.basename(home)) else home)
    if len(homes) > 1:
        listed = ", ".join(sorted(home or "." for home in homes))
        raise InputError(f"{source} holds several data sets; add one of the folders {listed}")
