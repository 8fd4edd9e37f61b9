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
    named = data_facts(provenance.data.name if provenance.data else None)
    is_named_imagenet = named == data_facts("imagenet")
    found = _imagenet(classes, is_named_imagenet)
    if found:
        return found | {"basis": "By their classes"}
    # Numbers, or a thousand names in another language, do not speak against that name.
    could_be = all(map(str.isdecimal, classes)) or len(classes) == len(imagenet_classes())
    if named and (could_be or not is_named_imagenet):
        return named | {"basis": "By their name"}
    return _catalogued(evidence)


def _imagenet(classes: Sequence[str], is_named_so: bool) -> dict[str, str]:
    """Any WordNet ids are ImageNet's. Words are too common for a few of them to prove as much."""
    if not classes:
        return {}
    facts = data_facts("imagenet")
    ids = imagenet_classes()
    known = len(classes) - find_places(classes, describe(ids)).count(None)
    if all(map(WORDNET_ID.match, classes)):  # the Hub's id is that of the 1,000 classes alone
        return {key: fact for key, fact in facts.items() if key != "hub" or known == len(classes)}
    return facts if known >= NEARLY_ALL * len(classes if is_named_so else ids) else {}


def _catalogued(evidence: Evidence) -> dict[str, str]:
    """What the catalog says of an imported download, or else of the release that it looks like."""
    provenance = evidence.provenance
    catalog = load_catalog()
    if provenance.origin is None or provenance.data:
        return {}
    if provenance.origin.url and (entry := catalog.get(provenance.name)):
        facts = data_facts(entry.data)
        return facts and facts | {"basis": "By the catalog"}
    for entry in catalog.values():
        release = entry.checkpoint and entry.checkpoint.method, entry.architecture
        is_alike = release == (provenance.method, evidence.config["architecture"])
        if provenance.method and is_alike and (facts := data_facts(entry.data)):
            basis = "If this is its authors' release"
            return {"title": facts["title"], "terms": facts["terms"], "basis": basis}
    return {}
