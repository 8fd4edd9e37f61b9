"""Telling which well-known data set a model was trained on."""

from collections.abc import Sequence

from trunkhub.cards.evidence import Evidence
from trunkhub.cards.facts import data_facts
from trunkhub.catalog.sources import load_catalog
from trunkhub.core.imagenet_names import (
    NEARLY_ALL,
    WORDNET_ID,
    describe,
    find_places,
    imagenet_classes,
)


def training_data(evidence: Evidence) -> dict[str, str]:
    """Return the data's facts, with the `basis` on which it was recognised, or nothing."""
    provenance = evidence.provenance
    config = evidence.config
    names = config.get("label_names") or config.get("pretrained_cfg", {}).get("label_names") or ()
    names = provenance.adapter.classes if provenance.adapter else names
    classes = list(names.values() if isinstance(names, dict) else names)
    outputs = config.get("num_classes") or (provenance.origin and provenance.origin.num_classes)
    if not (classes or provenance.data) and outputs == len(imagenet_classes()):
        return data_facts("imagenet") | {"basis": f"By the {outputs:,} outputs of its classifier"}

    by_name = data_facts(provenance.data.name if provenance.data else None)
    is_named_imagenet = by_name == data_facts("imagenet")
    by_classes = _imagenet(classes, is_named_imagenet)
    if by_classes:
        return by_classes | {"basis": "By their classes"}

    # Numbers, or a thousand names in another language, do not speak against that name.
    could_be_imagenet = all(map(str.isdecimal, classes)) or len(classes) == len(imagenet_classes())
    if by_name and (could_be_imagenet or not is_named_imagenet):
        return by_name | {"basis": "By their name"}
    return _catalogued(evidence)


def _imagenet(classes: Sequence[str], is_named_so: bool) -> dict[str, str]:
    """Return ImageNet's facts if these are its classes, and else nothing.

    Any WordNet ids count as ImageNet's. Plain words are common, so nearly all must be ImageNet's
    and, unless the data is named so, nearly all of ImageNet's must occur.
    """
    if not classes:
        return {}
    facts = data_facts("imagenet")
    ids = imagenet_classes()
    known = len(classes) - find_places(classes, describe(ids)).count(None)
    if all(map(WORDNET_ID.match, classes)):  # the Hub's id is that of the 1,000 classes alone
        return {key: fact for key, fact in facts.items() if key != "hub" or known == len(classes)}
    expected = len(classes) if is_named_so else len(ids)
    return facts if known >= NEARLY_ALL * expected else {}


def _catalogued(evidence: Evidence) -> dict[str, str]:
    """What the catalog says of an imported download, or else of the release that it looks like."""
    provenance = evidence.provenance
    catalog = load_catalog()
    if provenance.origin is None or provenance.data:
        return {}
    if provenance.origin.url and provenance.name in catalog:
        facts = data_facts(catalog[provenance.name].data)
        return facts and facts | {"basis": "By the catalog"}

    for entry in catalog.values():
        method = entry.checkpoint.method if entry.checkpoint else None
        same_method = provenance.method and method == provenance.method
        same_architecture = entry.architecture == evidence.config["architecture"]
        facts = data_facts(entry.data)
        if same_method and same_architecture and facts:
            basis = "If this is its authors' release"
            return {"title": facts["title"], "terms": facts["terms"], "basis": basis}
    return {}
