"""Reading splits, domains and classes from the folders that images lie in."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, suggest
from trunkhub.data.listing import (
    NO_SPLIT,
    Listing,
    SourceReader,
    as_paths,
    split_name,
    split_within,
)
from trunkhub.data.names import Names
from trunkhub.data.sources.labels import placeholders_among
from trunkhub.data.sources.options import NO_LABELS, NONE, SourceOptions, UnclearDataError
from trunkhub.data.sources.readers import FileReader
from trunkhub.data.sources.tree import folders_of

Folder = tuple[str, ...]

_ROLES = ("split", "domain", "class", "group", "*", "**")
_PLACEHOLDERS = ("images", "unknown")
_ALL_IMAGES = re.compile(r"(jpeg)?images|imgs?", re.IGNORECASE)
# Words in the domains of PACS, VLCS, Office, Office-Home and DomainNet.
_DOMAIN = re.compile(
    r"(art|cartoon|photo|sketch|clipart|painting|real|product|infograph|quickdraw|amazon|dslr"
    r"|webcam|caltech|labelme|pascal|sun|voc|domain)s?([^a-z].*)?",
    re.IGNORECASE,
)


def list_by_folders(
    reader: SourceReader, paths: list[str], options: SourceOptions, *, quietly: bool = False
) -> Listing:
    """Label images by their folders. `::folders`, such as `split/class`, names each level's role.

    Raises:
        UnclearDataError: If the folders have several readings, and `::folders` is not given.
    """
    listing = Listing(reader, reader.paths if isinstance(reader, FileReader) else as_paths(paths))
    if options.label == NONE:
        return listing
    image_folders = folders_of(paths).filled("/")
    folders = [() if home == "/" else tuple(home.split("/")) for home in image_folders.distinct]
    no_classes = placeholders_among({name for folder in folders for name in folder})
    labelled = [folder for folder in folders if no_classes.isdisjoint(folder)]

    if options.folders:
        roles = _read_roles(options.folders)
    else:
        roles = _guess_roles(labelled)
        _check_one_reading(labelled, roles, options)
    places = [_parse_folder(folder, roles) for folder in folders]
    for folder, place in zip(folders, places, strict=True):
        if not no_classes.isdisjoint(folder):
            place.pop("class", None)
            place.pop("domain", None)
    if not options.folders:
        _drop_placeholders(places)
    _set_aside_unlabelled(places)

    columns = {
        "label" if role == "class" else role: Names.of(place.get(role) for place in places)
        for role in ("class", "split", "domain", "group")
    }
    listing = listing.with_columns(
        **{
            role: names.take(image_folders.codes)
            for role, names in columns.items()
            if names.distinct
        }
    )

    stray = listing.splits.matching(NO_SPLIT.__eq__)
    if stray.any() and not quietly:
        message = "%d images outside the %s folders, such as %s, are in no split (see ::folders=)"
        log.warning(message, stray.sum(), "/".join(roles), paths[stray.argmax()])
    return listing


def by_folders_choice(paths: list[str]) -> dict[str, str]:
    """Return the choice, for an `UnclearDataError`, to read these images by their folders alone."""
    roles = _guess_roles([tuple(folder.split("/")) for folder in folders_of(paths).distinct])
    return {f"::folders={'/'.join(roles)}": "takes the classes from the folders"}


def leaves_of(paths: list[str]) -> Names:
    """Return the name of each image's own folder, unless that is a split's."""
    leaves = folders_of(paths).renamed(lambda folder: folder.rpartition("/")[2])
    return leaves.renamed(lambda leaf: None if split_name(leaf) else leaf)


def has_class_folders(paths: list[str]) -> bool:
    """Tell whether the images lie in several folders whose names could be classes."""
    return sum(not split_within(leaf) for leaf in leaves_of(paths).distinct) > 1


def _set_aside_unlabelled(places: Sequence[dict[str, str]]) -> None:
    """An image without a class is in no split, unless all of a held-out split are like it."""
    labelled = {place.get("split", "train") for place in places if place.get("class")}
    for place in places:
        is_among_labelled = labelled and place.get("split", "train") in {*labelled, "train"}
        if is_among_labelled and not place.get("class"):
            place["split"] = NO_SPLIT


def _check_one_reading(folders: Sequence[Folder], roles: list[str], options: SourceOptions) -> None:
    """Refuse a guess of the levels' roles where another reading is as plausible."""
    places = [_parse_folder(folder, roles) for folder in folders]
    classes = {place["class"] for place in places if "class" in place}
    if not options.has_domains:
        _check_domains(places, classes, roles)
    _check_subfolders(folders, places, classes, roles)
    _check_generic_folder(places, classes, roles)
    _check_trainval(folders, roles)


def _check_domains(places: Sequence[dict[str, str]], classes: set[str], roles: list[str]) -> None:
    """Refuse DOMAIN/CLASS folders whose outer names could just as well be the classes."""
    pattern = "/".join(roles)
    domains = sorted({place["domain"] for place in places if "domain" in place})
    # Different words, because `product_a` and `product_b` are classes.
    words = {match[1].lower() for match in map(_DOMAIN.fullmatch, domains) if match}
    are_known = 2 * len(words) > len(domains) or "domain" in words
    if domains and not are_known:
        swapped = "/".join({"domain": "class", "class": "*"}.get(role, role) for role in roles)
        raise UnclearDataError(
            f"the folders {_some(classes)} recur under {_some(domains)}, so either may be classes",
            {
                f"::folders={swapped}": f"has the classes {_some(domains)}",
                f"::folders={pattern}": f"has the classes {_some(classes)}",
                **NO_LABELS,
            },
        )


def _check_subfolders(
    folders: Sequence[Folder], places: Sequence[dict[str, str]], classes: set[str], roles: list[str]
) -> None:
    """Refuse a class whose images all lie in subfolders, which may be classes or groups."""
    pattern = "/".join(roles)
    below: defaultdict[str, set[Folder]] = defaultdict(set)
    for folder, place in zip(folders, places, strict=True):
        if "class" in place:
            below[place["class"]].add(folder[len(roles) :])
    divided = [name for name, inner in below.items() if len(inner) > 1 and () not in inner]
    if divided:
        inner = {folder[-1] for folder in below[divided[0]]}
        innermost = pattern.replace("class", "**/class")
        raise UnclearDataError(
            f"the images of {divided[0]} lie in the further folders {_some(inner)}",
            {
                f"::folders={pattern}": f"has the classes {_some(classes)}",
                f"::folders={pattern}/group": "also keeps each further folder whole",
                f"::folders={innermost}": f"has classes such as {_some(inner)}",
                **NO_LABELS,
            },
        )


def _check_generic_folder(
    places: Sequence[dict[str, str]], classes: set[str], roles: list[str]
) -> None:
    """Refuse a folder such as `images` that would become one of the classes."""
    pattern = "/".join(roles)
    generic = sorted(filter(_ALL_IMAGES.fullmatch, classes))
    trained = {place.get("class") for place in places if place.get("split", "train") == "train"}
    if generic and len(classes) > 1 and generic[0] in trained:
        raise UnclearDataError(
            f"{generic[0]} lies beside {_some(classes - {generic[0]})}, but hardly names a class",
            {
                f"::exclude={generic[0]}": "leaves it out",
                f"::folders={pattern}": "takes it as a class",
                **NO_LABELS,
            },
        )


def _check_trainval(folders: Sequence[Folder], roles: list[str]) -> None:
    """Refuse `trainval` beside `val`, which would train on the validation images."""
    pattern = "/".join(roles)
    splits = {name.lower(): name for folder in folders for name in folder[: len(roles)]}
    held_out = [name for name in splits.values() if split_name(name) == "val"]
    if "split" in roles and "trainval" in splits and held_out:
        raise UnclearDataError(
            f"{splits['trainval']} usually holds the images of {held_out[0]} too",
            {
                f"::exclude={held_out[0]}": f"trains on {splits['trainval']}",
                f"::exclude={splits['trainval']}": "uses the other folders",
                f"::folders={pattern}": "uses both",
            },
        )


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:3]) + (", ..." if len(ordered) > 3 else "")


def _read_roles(pattern: str) -> list[str]:
    roles = pattern.strip("/").split("/")
    for role in roles:
        if role not in _ROLES:
            raise InputError(f"folders={pattern} has the level {role!r}; {suggest(role, _ROLES)}")
    if roles.count("**") > 1:
        raise InputError(f"folders={pattern} has ** twice; one stands for any number of levels")
    return roles


def _parse_folder(folder: Folder, roles: Sequence[str]) -> dict[str, str]:
    """Map each role to the folder's name at that level, as in `{"class": "cat"}`."""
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
        in_split = [place for place in places if place.get("split") == split and "class" in place]
        names = {place["class"] for place in in_split}
        if len(names) != 1 or names <= trained:
            continue
        name = names.pop()
        if split_within(name) == split or name.lower() in _PLACEHOLDERS:
            for place in in_split:
                del place["class"]


def _guess_roles(folders: Sequence[Folder]) -> list[str]:
    """Pass over wrapping folders, find the level of the splits, and tell domains from classes."""
    folders = [folder for folder in folders if folder]
    roles = []

    # A single folder that wraps all the others says nothing about the images.
    while True:
        tops = _names(folders, 0)
        if len(tops) != 1 or split_name(*tops):
            break
        inner = [folder[1:] for folder in folders if folder[1:]]
        if not inner:
            break
        folders = inner
        roles.append("*")

    level = next((level for level in range(3) if _holds_splits(folders, level)), None)
    if level is None:
        inner = _inner_data_set(folders)
        if inner:
            return [*roles, "*", *_guess_roles(inner)]
    else:
        # The level of the splits is taken out here, and put back among the roles at the end.
        folders = [
            folder[:level] + folder[level + 1 :]
            for folder in folders
            if folder[level:] and split_within(folder[level])
        ]
        folders = [folder for folder in folders if folder]

    if _holds_domains(folders):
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


def _inner_data_set(folders: Sequence[Folder]) -> list[Folder]:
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
