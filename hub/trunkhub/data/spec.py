"""The grammar of a DATA string: `SOURCE::option=value::option=value`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from urllib.parse import unquote

from trunkhub.core.errors import InputError, suggest
from trunkhub.data.listing import tidy_name

Choice = str | Iterable[str | int]
"""Names or indices: as a list, or as the text of a DATA option."""

_OPTIONS = (
    *("classes", "domains", "test_domain", "pixel_range"),
    *("image", "label", "group", "folders", "exclude", "multilabel", "encoding"),
    *("splits", "test_size", "split_seed", "class_seed"),
)
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_SLICE = re.compile(r"(-?[0-9]{1,18})?:(-?[0-9]{1,18})?(?::([1-9][0-9]{0,17})?)?")


@dataclass(frozen=True)
class Spec:
    """A parsed DATA string. Options keep their spelling, because checkpoints store the string."""

    source: str
    options: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Spec":
        # A slice such as `0::2` holds the separator too, but no option name follows it.
        source, *parts = re.split(r"::(?=[A-Za-z])", text)
        options = []
        for part in parts:
            key, _, value = part.partition("=")
            if key not in _OPTIONS:
                raise InputError(f"unknown data option {key!r}; {suggest(key, _OPTIONS)}")
            if not value.strip():
                raise InputError(f"the data option {key} has no value; write ::{key}=VALUE")
            options.append((key, value))
        return cls(source.replace("%3A%3A", "::"), tuple(options))

    def __str__(self) -> str:
        source = self.source.replace("::", "%3A%3A")
        return "::".join([source, *(f"{key}={value}" for key, value in self.options)])

    def last(self, key: str) -> str | None:
        """Return the last value given for an option."""
        return dict(self.options).get(key)

    def seed(self, key: str) -> int | None:
        """Return the value of an option that takes a seed."""
        text = self.last(key)
        if text is not None and not (text.isascii() and text.isdigit()):
            raise InputError(f"{key}={text} must be a whole number, such as 1")
        return None if text is None else int(text)


def upgrade_stored(data: str) -> str:
    """Return a DATA string that an earlier release stored, as it is written today."""
    return data.replace("::test_share=", "::test_size=")


def write_choice(choice: Choice, option: str) -> str:
    """Turn a list of names or indices into the text that `read_choice` reads."""
    if isinstance(choice, str):
        return choice
    items = []
    for item in choice:
        if isinstance(item, Integral):
            # An index is written as a slice, since a bare number may be a name. -1 becomes `-1:`.
            stop = int(item) + 1
            items.append(f"{item}:{stop or ''}")
        else:
            items.append(_escape(str(item)))
    if not items:
        raise InputError(f"{option} is empty; name at least one, or leave it out")
    return ",".join(items)


def _escape(name: str) -> str:
    return re.sub(r"[%,:]", lambda match: f"%{ord(match[0]):02X}", name)


def read_choice(
    text: str, names: Sequence[str], kind: str, sets: Mapping[str, Sequence[str]] | None = None
) -> tuple[str, ...]:
    """Return the `names` that a list of names, indices, slices and `sets` picks, in their order."""
    known = set(names)
    numbered = any(_INTEGER.fullmatch(name) for name in names)
    chosen: set[str] = set()
    # The whole text is tried first, because a name may contain a comma.
    parts = [text] if text in known else filter(None, map(tidy_name, text.split(",")))
    for item in parts:
        slice_match = _SLICE.fullmatch(item)
        if unquote(item) in known:
            chosen.add(unquote(item))
        elif item in known:
            chosen.add(item)
        elif sets and item in sets:
            chosen.update(sets[item])
        elif slice_match:
            chosen.update(_sliced(names, slice_match, kind))
        # Where names are numbers, a bare number must not be taken now for one, now for an index.
        elif _INTEGER.fullmatch(item) and not numbered and -len(names) <= int(item) < len(names):
            chosen.add(names[int(item)])
        else:
            examples = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
            remedy = f"give names ({examples}) or a slice of indices within 0:{len(names)}"
            if not _INTEGER.fullmatch(item):
                remedy = suggest(item, [*names, *(sets or ())], remedy)
            raise InputError(f"the data has no {kind} {unquote(item)!r}; {remedy}")
    if chosen.isdisjoint(known):
        raise InputError(f"{text!r} picks no {kind}; give names, indices or a slice")
    return tuple(name for name in names if name in chosen)


def _sliced(names: Sequence[str], match: re.Match[str], kind: str) -> Sequence[str]:
    start, stop, step = (int(part) if part else None for part in match.groups())
    picked = names[start:stop:step]
    if not picked or max(abs(start or 0), abs(stop or 0)) > len(names):
        raise InputError(f"the {kind} slice {match[0]} does not lie within 0:{len(names)}")
    return picked
