"""The names of a classifier's outputs, and matching a data set's classes to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trunkhub import InputError
from trunkhub.core.imagenet_names import WORDNET_ID, agree_in_order, describe, find_places
from trunkhub.core.timm_files import has_timm, timm_info_file
from trunkhub_export.arrays import Floats, Ints, blocks
from trunkhub_export.head import Head
from trunkhub_export.running.extractor import Extractor

UNKNOWN = -1
_IMAGENET_SUBSETS = {
    1000: "imagenet",
    11221: "imagenet21k_miil",
    11821: "imagenet12k",
    21841: "imagenet22k",
    21842: "imagenet22k_ms",
    21843: "imagenet21k_goog",
}


@dataclass(frozen=True)
class MatchedHead:
    head: Head
    names: Sequence[str]
    """What to call each output."""
    outputs: Ints
    """The output for each class of the data, or `UNKNOWN`."""


def logits_in_blocks(head: Head, features: Floats) -> Iterator[tuple[slice, Floats]]:
    """Yield some rows at a time with their logits, so that all logits are never held at once."""
    for part in blocks(len(features), 4096):
        yield part, head(features[part])


def require_head(
    extractor: Extractor, classes: Sequence[str], protocol: str, listed: Sequence[str] = ()
) -> MatchedHead:
    if extractor.head is None:
        raise InputError(
            f"{extractor.name} has no classifier, which {protocol} needs; "
            "the linear and knn protocols work on features alone"
        )
    return match_head(extractor.head, classes, listed)


def match_head(head: Head, classes: Sequence[str], listed: Sequence[str] = ()) -> MatchedHead:
    """Match by name. An ImageNet head also knows WordNet ids and ImageNet's descriptions.

    Classes called 0 to K - 1 are the outputs of that number, unless the head has its own names.
    `listed` is all that the source names, with or without images: its order tells the cranes apart.
    """
    numbers = [str(index) for index in range(len(head.weight))]
    imagenet = imagenet_classes(head)
    if (imagenet or not head.classes) and set(classes) == set(numbers):
        outputs = [int(name) for name in classes]
    elif imagenet:
        if set(classes) <= set(listed) and agree_in_order(listed, imagenet):
            by_name = dict(zip(listed, find_places(listed, imagenet), strict=True))
            matches = [by_name[name] for name in classes]
        else:
            matches = find_places(classes, imagenet)
        outputs = [UNKNOWN if match is None else match for match in matches]
    else:
        places = {name: index for index, name in enumerate(head.classes or ())}
        outputs = [places.get(name, UNKNOWN) for name in classes]
    return MatchedHead(head, class_names(head), np.array(outputs))


def class_names(head: Head) -> Sequence[str]:
    """Name each output for people: ImageNet's in words, and nameless ones by their number."""
    if head.classes and _has_names_in_words(head) and not has_timm():
        return head.classes  # in the runtime, for which exports carry ImageNet's names in words
    imagenet = imagenet_classes(head)
    if imagenet:
        return [description.split(",")[0] for _, description in imagenet]
    return head.classes or [str(index) for index in range(len(head.weight))]


def imagenet_classes(head: Head) -> list[tuple[str, str]] | None:
    """Return each output's WordNet id and description, if this is an ImageNet head."""
    in_words = _has_names_in_words(head)
    if head.classes and not in_words:
        return describe(head.classes)
    ids = imagenet_ids(len(head.weight))
    if not ids:
        return None
    classes = describe(ids)
    if in_words and not agree_in_order(head.classes or (), classes):
        return None  # a head of its own, which merely has as many classes
    return classes


def _has_names_in_words(head: Head) -> bool:
    """Tell whether the classes have names, and those are not WordNet ids."""
    return not all(WORDNET_ID.fullmatch(name) for name in head.classes or ())


def imagenet_ids(num_classes: int) -> list[str] | None:
    """Return the WordNet ids of the ImageNet subset with so many classes, as timm infers it."""
    subset = _IMAGENET_SUBSETS.get(num_classes)
    return timm_info_file(f"{subset}_synsets.txt") if subset else None
