"""Reading splits, domains and classes from the folders that images lie in."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trunkhub.console import log
from trunkhub.data.listing import NO_SPLIT, Listing, Reader, split_name, split_within, texts
from trunkhub.errors import InputError, suggest

Folder = tuple[str, ...]

_ROLES = ("split", "domain", "class", "group", "*", "**")
_PLACEHOLDERS = ("images", "unknown", "unlabeled", "unlabelled")


def list_by_folders(reader: Reader, paths: pa.Array, pattern: str | None = None) -> Listing:
    """Label images by their folders. `pattern`, such as `split/class`, names each level's role."""
    encoded = pc.dictionary_encode(pc.replace_substring_regex(paths, "/?[^/]*$", ""))
    folders = [tuple(name.split("/")) if name else () for name in encoded.dictionary.to_pylist()]
    roles = _read_roles(pattern) if pattern else _guess_roles(folders)
    places = [_place(folder, roles) for folder in folders]
    if not pattern:
        _drop_placeholders(places)
        _warn_if_merged(folders, places, roles)
    if any(place.get("class") for place in places):
        for place in places:
            if not place.get("class") and place.get("split", "train") == "train":
                place["split"] = NO_SPLIT
    stray = np.array([place.get("split") == NO_SPLIT for place in places])[encoded.indices]
    if stray.any():
        message = "%d images outside the %s folders, such as %s, are in no split (see ::folders=)"
        log.warning(message, stray.sum(), "/".join(roles), paths[stray.argmax()].as_py())

    def column(role: str) -> pa.Array | None:
        names = [place.get(role) for place in places]
        return texts(names).dictionary_encode().take(encoded.indices) if any(names) else None

    return Listing(
        reader, paths, column("class"), column("split"), column("domain"), column("group")
    )


def _read_roles(pattern: str) -> list[str]:
    roles = pattern.strip("/").split("/")
    for role in roles:
        if role not in _ROLES:
            raise InputError(f"folders={pattern} has the level {role!r}; {suggest(role, _ROLES)}")
    if roles.count("**") > 1:
        raise InputError(f"folders={pattern} has ** twice; one stands for any number of levels")
    return roles


def _warn_if_merged(
    folders: Sequence[Folder], places: Sequence[dict[str, str]], roles: list[str]
) -> None:
    below: defaultdict[str, set[Folder]] = defaultdict(set)
    for folder, place in zip(folders, places, strict=True):
        if "class" in place:
            below[place["class"]].add(folder[len(roles) :])
    for name, inner in below.items():
        if len(inner) > 1:
            pattern = "/".join(roles).replace("class", "**/class")
            log.warning(
                "folders below a class, such as %s, are merged into it; to take the deepest "
                "as the classes, add ::folders=%s",
                "/".join([name, *max(inner)]),
                pattern,
            )
            return


def _place(folder: Folder, roles: Sequence[str]) -> dict[str, str]:
    if "**" in roles:
        at = roles.index("**")
        roles = [*roles[:at], *["*"] * (len(folder) - len(roles) + 1), *roles[at + 1 :]]
    place: dict[str, str] = {}
    for role, name in zip(roles, folder, strict=False):
        place[role] = f"{place[role]}/{name}" if role in place else name
    if "split" in roles:
        split = split_within(place.get("split", ""))
        return {**place, "split": split} if split else {"split": NO_SPLIT}
    return place


def _drop_placeholders(places: Sequence[dict[str, str]]) -> None:
    """Unlabel a split kept whole in one folder such as `test/test` or `test/unknown`."""
    trained = {place.get("class") for place in places if place.get("split") == "train"}
    for split in ("val", "test"):
        own = [place for place in places if place.get("split") == split and "class" in place]
        if len(names := {place["class"] for place in own}) != 1 or names <= trained:
            continue
        if split_within(name := names.pop()) == split or name.lower() in _PLACEHOLDERS:
            for place in own:
                del place["class"]


def _guess_roles(folders: Sequence[Folder]) -> list[str]:
    """Pass over wrapping folders, find the level of the splits, and tell domains from classes."""
    folders = [folder for folder in folders if folder]
    roles = []
    while len(tops := _names(folders, 0)) == 1 and not split_name(*tops):
        if not (inner := [folder[1:] for folder in folders if folder[1:]]):
            break
        folders = inner
        roles.append("*")
    level = next((level for level in range(3) if _holds_splits(folders, level)), None)
    if level is None and (inner := _lone_data_set(folders)):
        return [*roles, "*", *_guess_roles(inner)]
    if level is not None:
        splits = {name.lower(): split_name(name) for name in _names(folders, level)}
        if "trainval" in splits and "val" in splits.values():
            log.warning(
                "trainval usually holds the val images, which then train too; move one away"
            )
        folders = [
            folder[:level] + folder[level + 1 :]
            for folder in folders
            if folder[level:] and split_within(folder[level])
        ]
        folders = [folder for folder in folders if folder]
    if _holds_domains(folders):
        log.info("reading the folders as domain/class; if they are not, add ::folders=class")
        levels = ["domain", "class"]
    else:
        # Archives often unpack as train/train/cat, a level that tells no images apart.
        # Beside it, test/test may hold bare images.
        bare = () if level is None else ("val", "test")
        wrapped = any(folder[1:] for folder in folders) and all(
            split_within(top) if below else split_within(top) in bare for top, *below in folders
        )
        levels = ["*", "class"] if wrapped else ["class"]
    if level is not None:
        levels += ["*"] * (level - len(levels))
        levels.insert(level, "split")
    return roles + levels


def _lone_data_set(folders: Sequence[Folder]) -> list[Folder]:
    """In a clone, one folder holds the splits with their classes, and the others hold no data."""
    owners = {top for top, *below in folders if any(map(split_name, below[:2]))}
    inner = [folder[1:] for folder in folders if folder[0] in owners and folder[1:]]
    splits = {split_name(name) for folder in inner for name in folder[:-1][:2]} - {None}
    return inner if len(owners) == 1 and "train" in splits and len(splits) > 1 else []


def _names(folders: Sequence[Folder], level: int) -> set[str]:
    return {folder[level] for folder in folders if folder[level:]}


def _holds_splits(folders: Sequence[Folder], level: int) -> bool:
    names = _names(folders, level)
    if names and all(map(split_name, names)):
        return level == 0 or all(folder[level:] for folder in folders)
    # One class among others may be called "train" or "test_tube", but it has no classes within.
    inner = {
        name: _names([folder for folder in folders if folder[level:][:1] == (name,)], level + 1)
        for name in names
        if split_within(name)
    }
    parents = {split_within(name) for name, children in inner.items() if children}
    several = len(set(map(split_within, inner))) > 1
    only_train = any(split_name(name) == "train" and len(inner[name]) > 1 for name in inner)
    return level == 0 and "train" in parents and (several or (only_train and len(names) <= 4))


def _holds_domains(folders: Sequence[Folder]) -> bool:
    """Domains hold no images of their own, and most of their class folders recur."""
    if not all(folder[1:] for folder in folders) or all(split_within(f[0]) for f in folders):
        return False
    domains = len(_names(folders, 0))
    recurrence = Counter(second for _, second in {folder[:2] for folder in folders})
    shared = sum(count > max(1, domains / 2) for count in recurrence.values())
    return len(recurrence) > 1 and 2 * shared >= len(recurrence)
