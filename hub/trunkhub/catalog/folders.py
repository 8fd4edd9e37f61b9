"""Catalog entries that describe model folders."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trunkhub.catalog.entries import Entry, Score
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.card import read_card
from trunkhub.formats.model_folder import CARD, RESULTS, provenance_of, read_config
from trunkhub.formats.results import Result, describe_result, read_result


def describe_model(
    name: str,
    weights: str,
    config: Mapping[str, Any],
    *,
    license: str | None,
    results: Iterable[Result] = (),
) -> Entry:
    """Return the entry of the model that has `config` and lies at `weights`."""
    provenance = provenance_of(config, name)
    stored = {**config.get("pretrained_cfg", {}), "num_classes": config.get("num_classes")}
    keys = (*Preprocessing.model_fields, "num_classes", "first_conv", "classifier")
    return Entry(
        name=name,
        method=provenance and provenance.methods,
        data=provenance.data.name if provenance and provenance.data else None,
        recipe=provenance and provenance.recipe,
        weights=weights,
        weights_hash=provenance and provenance.weights_hash,
        license=license or (provenance and provenance.license),
        pretrained_cfg={key: stored[key] for key in keys if stored.get(key) is not None},
        results=tuple(score_of(result) for result in results),
    )


def describe_folder(folder: Path) -> Entry:
    """Return the entry of a model folder that is named `architecture.tag`."""
    config = read_config(folder)
    provenance = provenance_of(config, str(folder))
    weights_hash = provenance and provenance.weights_hash
    results = (read_result(path) for path in sorted((folder / RESULTS).glob("[!.]*.json")))
    return describe_model(
        folder.name,
        str(folder),
        config,
        license=read_card(folder / CARD).license,
        results=[
            result
            for result in results
            if result.weights_hash == weights_hash and result.protocol != "parity"
        ],
    )


def score_of(result: Result) -> Score:
    """Summarise a result."""
    return Score(
        protocol=describe_result(result),
        data=result.data.name,
        metrics={k: v for k, v in result.metrics.items() if v is not None and math.isfinite(v)},
        runtime=runtime_of(result),
    )


def runtime_of(result: Result) -> str:
    """Name what computed a result's features, with any loss of precision."""
    variant = "" if result.variant == "float32" else result.variant
    return f"{result.runtime} {variant}".strip()
