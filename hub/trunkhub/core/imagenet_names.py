"""Recognising ImageNet's classes, by WordNet id or in words."""

import re
from collections import defaultdict
from collections.abc import Sequence

from trunkhub.core.timm_files import timm_info_file

WORDNET_ID = re.compile(r"n\d{8}(?!\d)")
NEARLY_ALL = 0.95
"""The share of names that must agree, as lists of ImageNet's words differ in a few spellings."""
_NUMBERED = re.compile(r"(.*) \((\d+)\)")  # how a source's classes of one name are told apart


def imagenet_classes() -> list[str]:
    """Return the 1,000 WordNet ids in label order, from timm, without importing torch."""
    return timm_info_file("imagenet_synsets.txt")


def describe(ids: Sequence[str]) -> list[tuple[str, str]]:
    """Pair each WordNet id with its description, such as `tench, Tinca tinca`."""
    descriptions = dict(line.split("\t") for line in timm_info_file("imagenet_synset_to_lemma.txt"))
    return [(name, descriptions.get(name, name)) for name in ids]


def agree_in_order(names: Sequence[str], imagenet: Sequence[tuple[str, str]]) -> bool:
    """Tell whether `names` are these ids and descriptions in words, one for one."""
    if len(names) != len(imagenet):
        return False
    agreed = sum(_means(name, words) for name, (_, words) in zip(names, imagenet, strict=True))
    return agreed >= NEARLY_ALL * len(names)


def find_places(names: Sequence[str], imagenet: Sequence[tuple[str, str]]) -> list[int | None]:
    """Return each name's place among some ids and descriptions, or None.

    Words count only if nearly all names match: another set's "mouse" is no computer mouse. A name
    that means no single class takes its own position if the names agree in order.
    """
    ids = {name: place for place, (name, _) in enumerate(imagenet)}
    by_id = [ids.get(found[0]) if (found := WORDNET_ID.match(name)) else None for name in names]
    aliases = _aliases(imagenet)

    def by_words(name: str) -> int | None:
        found = _NUMBERED.fullmatch(name)
        if found and (place := int(found[2])) < len(imagenet):
            return place if _means(found[1], imagenet[place][1]) else None
        return aliases.get(_plain(name))

    places = [by_words(name) if at is None else at for name, at in zip(names, by_id, strict=True)]
    if agree_in_order(names, imagenet):
        # A name leaves its position only for that of another which is out of place too.
        doubted = {at for at, name in enumerate(names) if not _means(name, imagenet[at][1])}
        moved = {at: places[at] for at in doubted if places[at] in doubted}
        taken = set(moved.values())
        return [moved.get(at, None if at in taken else at) for at in range(len(names))]
    return places if places.count(None) <= (1 - NEARLY_ALL) * len(names) else by_id


def _aliases(imagenet: Sequence[tuple[str, str]]) -> dict[str, int]:
    """Names that mean one class only: ImageNet has two cranes and two maillots."""
    aliases: dict[str, int] = {}
    for shorten in (lambda text: text.split(",")[0], str):
        meanings = defaultdict(list)
        for place, (_, description) in enumerate(imagenet):
            meanings[_plain(shorten(description))].append(place)
        aliases |= {name: found[0] for name, found in meanings.items() if len(found) == 1}
    return aliases


def _means(name: str, description: str) -> bool:
    return _plain(name) in map(_plain, (description, *description.split(",")))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())
