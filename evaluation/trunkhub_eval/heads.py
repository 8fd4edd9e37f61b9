"""Matching a data set's classes to the outputs of a model's own classifier."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trunkhub import InputError
from trunkhub_eval.arrays import Floats, Ints, blocks
from trunkhub_export import Extractor, Head

UNKNOWN = -1
_WORDNET_ID = re.compile(r"n\d{8}(?!\d)")


@dataclass(frozen=True)
class MatchedHead:
    head: Head
    names: Sequence[str]
    """What to call each output."""
    outputs: Ints
    """The output for each class of the data, or `UNKNOWN`."""

    def logits(self, features: Floats) -> Iterator[tuple[slice, Floats]]:
        for part in blocks(len(features), 4096):
            yield part, features[part] @ self.head.weight.T + self.head.bias


def require_head(extractor: Extractor, classes: Sequence[str], protocol: str) -> MatchedHead:
    if extractor.head is None:
        raise InputError(
            f"{extractor.name} has no classifier, which {protocol} needs; "
            "the linear and knn protocols work on features alone"
        )
    return match_head(extractor.head, classes)


def match_head(head: Head, classes: Sequence[str]) -> MatchedHead:
    """Match by name. An ImageNet head also knows WordNet ids and ImageNet's descriptions.

    Classes called 0 to K - 1 are the outputs of that number, unless the head has its own names.
    """
    numbers = [str(index) for index in range(len(head.weight))]
    names, keys = head.classes or numbers, classes
    places = {name: index for index, name in enumerate(head.classes or ())}
    if imagenet := imagenet_classes(head):
        names = [description.split(",")[0] for _, description in imagenet]
        keys = [_wordnet_id(name) or _plain(name) for name in classes]
        # Words count only if all classes match: another set's "mouse" is no computer mouse.
        if set(keys) <= (aliases := _aliases(imagenet)).keys():
            places = aliases
        else:
            places = {name: index for index, (name, _) in enumerate(imagenet)}
    if (imagenet or not head.classes) and set(classes) == set(numbers):
        places = {name: index for index, name in enumerate(numbers)}
    return MatchedHead(head, names, np.array([places.get(key, UNKNOWN) for key in keys]))


def imagenet_classes(head: Head) -> list[tuple[str, str]] | None:
    """Return each output's WordNet id and description, if this is an ImageNet head."""
    if head.classes and not all(_WORDNET_ID.fullmatch(name) for name in head.classes):
        return None
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if head.classes:
        ids, info = head.classes, ImageNetInfo()
    elif subset := infer_imagenet_subset({"num_classes": len(head.weight)}):
        info = ImageNetInfo(subset)
        ids = info.label_names()
    else:
        return None
    descriptions = info.label_descriptions(as_dict=True)
    return [(name, descriptions.get(name, name)) for name in ids]


def _aliases(imagenet: list[tuple[str, str]]) -> dict[str, int]:
    """Names that mean one output only: ImageNet has two cranes and two maillots."""
    aliases: dict[str, int] = {}
    for shorten in (lambda text: text.split(",")[0], str):
        meanings = defaultdict(list)
        for index, (_, description) in enumerate(imagenet):
            meanings[_plain(shorten(description))].append(index)
        aliases |= {name: found[0] for name, found in meanings.items() if len(found) == 1}
    return aliases | {name: index for index, (name, _) in enumerate(imagenet)}


def _wordnet_id(name: str) -> str | None:
    return found[0] if (found := _WORDNET_ID.match(name)) else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())
