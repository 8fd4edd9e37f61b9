"""Recognising the columns of a table of images, and reading their values as names."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from trunkhub.core.errors import InputError, suggest
from trunkhub.data.listing import IDENTIFIER, NO_SPLIT, split_name, split_within
from trunkhub.data.sources.identifiers import is_identifier
from trunkhub.data.sources.options import NONE, SourceOptions

# In order of preference, and spelled as `_plain` leaves them.
_HEADINGS = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img"),
        *("imagefile", "imagename", "fname", "imageid", "id"),
    ),
    "label": (
        *("label", "finelabel", "labels", "class", "classname", "labelname", "cls", "category"),
        *("target", "classid", "labelid", "labelindex"),
    ),
    "split": ("split", "subset", "partition"),
    "domain": ("domain",),
    "group": ("group", "groupid"),
}

_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no"), False
)


def find_columns(headings: Sequence[str], options: SourceOptions) -> dict[str, int]:
    """Return the place of each role that has a column."""
    plain = [_plain(heading) for heading in headings]
    named = {role: _plain(heading) for role, heading in _named_columns(options).items()}
    places = {}
    for role, usual in _HEADINGS.items():
        # A column that an option names has that role alone, whatever its heading.
        names = [named[role]] if role in named else [n for n in usual if n not in named.values()]
        present = [name for name in names if name in plain]
        if present:
            places[role] = plain.index(present[0])
    return places


def find_identifiers(headings: Sequence[str], roles: Mapping[str, int]) -> dict[str, int]:
    """Return the places of the columns without a role that may give the groups."""
    if "group" in roles:
        return {}
    return {
        IDENTIFIER + heading: place
        for place, heading in enumerate(headings)
        if place not in roles.values() and is_identifier(heading)
    }


def check_columns(headings: Sequence[str], options: SourceOptions, where: object) -> None:
    """Refuse an option that names a column which is not there."""
    places = find_columns(headings, options)
    for role, heading in _named_columns(options).items():
        if role not in places and heading != NONE:
            raise InputError(f"{where} has no column {heading!r}; {suggest(heading, headings)}")


def _named_columns(options: SourceOptions) -> dict[str, str]:
    named = {"path": options.image, "label": options.label, "group": options.group}
    return {role: heading for role, heading in named.items() if heading is not None}


def names_images(heading: str) -> bool:
    """Tell a heading that says that its column lists images. A bare `id` does not."""
    return _plain(heading) in _HEADINGS["path"] and _plain(heading) != "id"


def is_repeated(headings: Sequence[str], place: int) -> bool:
    return [_plain(heading) for heading in headings].count(_plain(headings[place])) > 1


def as_name(value: object, where: object, names: Sequence[str] | None = None) -> str | None:
    """Read a typed value as a name. An integer picks from `names`, if there are any."""
    if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
        value = None if math.isnan(value) else int(value)  # pandas stores gaps among integers so
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, int):
        raise InputError(f"{where} has the value {value!r:.60}; one name or one integer is needed")
    if names is None:
        return str(value)
    if value == -1:  # the Hub's mark for a hidden label
        return None
    if not 0 <= value < len(names):
        raise InputError(f"{where} has the label {value} but names only {len(names)} classes")
    return names[value]


def as_text(value: object) -> str:
    """Write a typed cell as a CSV file would hold it. A workbook stores 7 as 7.0."""
    if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
        value = None if math.isnan(value) else int(value)
    return "" if value is None else str(value).strip()


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number the classes that share a name: ImageNet has two cranes, which must stay two."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({at})" for at, name in enumerate(names)]


def flagged_split(heading: str) -> str | None:
    """Return the split that a heading such as `is_train` or `is_training_image` asks about."""
    asked = re.fullmatch("i[sn]([a-z]+?)(img|image|set|split|data)?", _plain(heading))
    return split_name(asked[1] if asked else heading)


def find_flags(columns: Mapping[str, Sequence[object]], file: str) -> dict[str, str]:
    """Return the heading that flags each split, given some values of each 0/1 column.

    A file that is named `val` or `test` keeps that split. A column `valid` that is true in most
    rows says that they are usable, not that they are for validation.
    """
    if split_within(file) in ("val", "test"):
        return {}
    flags = {}
    for heading, values in columns.items():
        split = flagged_split(heading)
        if split == "val":
            flagged_rows = sum(bool(as_flag(value)) for value in values)
            if 2 * flagged_rows > len(values):
                continue
        if split:
            flags[split] = heading
    return flags


def as_flag(value: object) -> bool | None:
    return _FLAGS.get(str(value).strip().lower())


def split_of_flags(flags: Mapping[str, object]) -> str:
    """Read a row's flags by split. An image that none of them claims is in the split they omit."""
    for split, value in flags.items():
        if as_flag(value):
            return split
    for split in ("train", "test"):
        if split not in flags:
            return split
    return NO_SPLIT


def as_split(text: str | None, where: object) -> str | None:
    if not text or not text.strip():
        return None
    if text.strip().lower() == NO_SPLIT:
        return NO_SPLIT
    split = split_name(text)
    if split is None:
        raise InputError(f"{where} has the split {text!r}; write train, val, test or none")
    return split


@functools.lru_cache(maxsize=1024)
def _plain(heading: str) -> str:
    return re.sub(r"(?<=\w)\s*\((str|int)\)$|[\W_]", "", heading.casefold())
