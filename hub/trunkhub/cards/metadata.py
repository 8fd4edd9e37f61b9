"""A card's YAML header, in the Hub's conventions."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from huggingface_hub.repocard_data import EvalResult, eval_results_to_model_index

from trunkhub.cards.evidence import Evidence
from trunkhub.cards.markdown import one_line
from trunkhub.cards.training_data import training_data
from trunkhub.catalog.folders import runtime_of
from trunkhub.catalog.namespaces import TAG
from trunkhub.catalog.sources import load_catalog
from trunkhub.core.errors import InputError, as_option
from trunkhub.formats.card import UNKNOWN_LICENSE, Card, digest
from trunkhub.formats.results import Result, describe_result

_CLASSIFY = "image-classification"
_EMBED = "image-feature-extraction"
_GENERATED_KEYS = ("library_name", "pipeline_tag", "model-index")
_OVERRIDABLE = ("license", "datasets", "base_model")
_GENERATED_TAGS = (TAG, "timm", "transformers", _CLASSIFY, _EMBED, "onnx", "supdcl", "cdl")
_HUB_ID = r"(?:hf:|hf-hub:)?(\w[\w.-]*/\w[\w.-]*)(?:@\S+)?"


def generate_metadata(evidence: Evidence, name: str) -> dict[str, Any]:
    """Return what the model's own files say."""
    provenance = evidence.provenance
    config = evidence.config
    classifies = config.get("num_classes") and not config.get("projection")
    task = _CLASSIFY if classifies and not provenance.adapter else _EMBED
    tag_applies = {
        "onnx": any(path.suffix.lower() == ".onnx" for path in evidence.exports),
        "supdcl": provenance.method == "supdcl",
        "cdl": bool(provenance.cdl),
        _CLASSIFY: task == _CLASSIFY,
    }
    stated_license = provenance.license or config.get("pretrained_cfg", {}).get("license")
    metadata = {
        "library_name": "timm",
        "pipeline_tag": task,
        "license": one_line(stated_license or UNKNOWN_LICENSE),
        "tags": [tag for tag in _GENERATED_TAGS if tag_applies.get(tag, True)],
        "datasets": hub_datasets(training_data(evidence), provenance.command),
        "base_model": provenance.init and _base_model(provenance.init),
        "model-index": _model_index(one_line(name), evidence.measurements),
    }
    return {key: value for key, value in metadata.items() if value}


def personal(card: Card) -> dict[str, Any]:
    """Return the part of a card's header that a person wrote, and that is therefore kept."""
    kept = {
        key: value
        for key, value in card.metadata.items()
        if key not in _GENERATED_KEYS and card.stamps.get(key) != digest(value)
    }

    tags = kept.pop("tags", None) or []
    if not isinstance(tags, list):
        tags = [tags]
    tags = [tag for tag in tags if tag not in _GENERATED_TAGS]
    if tags:
        kept["tags"] = tags

    if kept.get("license") in (None, UNKNOWN_LICENSE):
        kept.pop("license", None)
    return kept


def with_header(card: Card, generated: Mapping[str, Any], chosen: Mapping[str, Any]) -> Card:
    """Renew a card's header. A person's keys beat the generated, and `chosen` ones beat both."""
    kept = {**personal(card), **chosen}
    metadata = {**generated, **kept, "tags": [*generated["tags"], *kept.get("tags", ())]}
    if "model-index" in metadata:
        metadata["model-index"] = metadata.pop("model-index")  # last, since it is long

    # A stamp is the digest of a generated value. If the value differs from it later, a person has
    # changed it.
    stamps = {key: digest(generated[key]) for key in _OVERRIDABLE if key in generated.keys() - kept}
    return replace(card, metadata=metadata, stamps=stamps)


def check_license(license: str | None) -> dict[str, str]:
    """Return the header entry for the `license` option."""
    if license is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", license.lower()):
        raise InputError(
            f"{as_option('license', license)} is not an identifier such as apache-2.0 or mit"
        )
    return {"license": license.lower()} if license else {}


def hub_datasets(facts: Mapping[str, str], command: str | None = None) -> list[str]:
    """Return the data's id on the Hub, if its facts give one or the command took it from there."""
    fetched = re.search(rf"\bhf:{_HUB_ID}", command or "")
    hub_id = fetched[1] if fetched else facts.get("hub")
    return [hub_id] if hub_id else []


def _valid_id(name: str) -> str:
    match = re.fullmatch(_HUB_ID, name)
    if match:
        return match[1]
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:96] or "data"


def _base_model(init: str) -> str | None:
    entry = load_catalog().get(init)
    address = entry.weights if entry else init
    match = re.fullmatch(_HUB_ID, address or "")
    if match:
        return match[1]
    import timm

    known = timm.models.is_model_pretrained(init)
    return timm.get_pretrained_cfg(init).hf_hub_id if known else None


def _model_index(name: str, results: list[Result]) -> Any:
    scores = [
        EvalResult(
            task_type=_EMBED if result.protocol in ("retrieval", "geometry") else _CLASSIFY,
            # Not the Hub's id: a subset's result must not pass for the whole data set's.
            dataset_type=_valid_id(result.data.name),
            dataset_name=one_line(result.data.name),
            dataset_split=one_line(result.settings.get("split", "test")),
            metric_type=one_line(metric),
            metric_value=float(f"{value:.6g}"),
            metric_name=one_line(f"{metric}, {describe_result(result)}, {runtime_of(result)}"),
        )
        for result in results
        for metric, value in result.metrics.items()
        if value is not None and math.isfinite(value)
    ]
    return scores and eval_results_to_model_index(name, scores)
