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
    place_of_id = {wordnet_id: place for place, (wordnet_id, _) in enumerate(imagenet)}
    aliases = _aliases(imagenet)

    def by_id(name: str) -> int | None:
        match = WORDNET_ID.match(name)
        return place_of_id.get(match[0]) if match else None

    def by_words(name: str) -> int | None:
        numbered = _NUMBERED.fullmatch(name)
        if numbered and int(numbered[2]) < len(imagenet):
            place = int(numbered[2])
            return place if _means(numbered[1], imagenet[place][1]) else None
        return aliases.get(_plain(name))

    places_by_id = [by_id(name) for name in names]
    places = [
        by_words(name) if place is None else place
        for name, place in zip(names, places_by_id, strict=True)
    ]

    if agree_in_order(names, imagenet):
        # A name leaves its position only for that of another which is out of place too.
        misplaced = {i for i, name in enumerate(names) if not _means(name, imagenet[i][1])}
        moved = {i: places[i] for i in misplaced if places[i] in misplaced}
        taken = set(moved.values())
        unmoved = [None if i in taken else i for i in range(len(names))]
        return [moved.get(i, place) for i, place in enumerate(unmoved)]

    nearly_all_match = places.count(None) <= (1 - NEARLY_ALL) * len(names)
    return places if nearly_all_match else places_by_id


def _aliases(imagenet: Sequence[tuple[str, str]]) -> dict[str, int]:
    """Names that mean one class only: ImageNet has two cranes and two maillots."""
    aliases: dict[str, int] = {}
    # A class goes by its first synonym, such as `tench`, and by its whole description.
    for shorten in (lambda text: text.split(",")[0], str):
        meanings = defaultdict(list)
        for place, (_, description) in enumerate(imagenet):
            meanings[_plain(shorten(description))].append(place)
        aliases |= {name: places[0] for name, places in meanings.items() if len(places) == 1}
    return aliases


def _means(name: str, description: str) -> bool:
    return _plain(name) in map(_plain, (description, *description.split(",")))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())
