"""Gathering the results that a report's arguments stand for, one entry for each model."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import cycle
from pathlib import Path
from typing import Any

from trunkhub import InputError, Result, read_result
from trunkhub.core.errors import as_option
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device
from trunkhub.formats.metrics import read_metrics
from trunkhub.formats.model_folder import CONFIG, METRICS, CandidateRecord
from trunkhub.formats.results import stored_results
from trunkhub_eval.evaluator import Data
from trunkhub_eval.protocols.geometry import geometry
from trunkhub_eval.protocols.linear import linear
from trunkhub_export import Extractor, load_extractor

Source = PathLike | Result | Extractor
_ColumnKey = tuple[str, str | None, str, str]
"""The hash of the weights, that of the config, the runtime and the variant."""

# Paul Tol's bright and muted schemes, which colour-blind readers can tell apart.
COLOURS = (
    "#4477aa",
    "#ee6677",
    "#228833",
    "#ccbb44",
    "#66ccee",
    "#aa3377",
    "#332288",
    "#999999",
    "#ee7733",
    "#44aa99",
)


@dataclass
class ModelColumn:
    """A column of the report: one set of weights in one runtime."""

    number: int
    colour: str
    name: str
    results: list[Result] = field(default_factory=list)
    curves: list[dict[str, Any]] = field(default_factory=list)
    candidates: tuple[CandidateRecord, ...] = ()
    """What `fit` chose the model from."""

    @property
    def runtime(self) -> str:
        first = self.results[0]
        if first.variant in ("", "float32"):
            return first.runtime
        return f"{first.runtime} {first.variant}"


def gather(sources: Sequence[Source], data: Data | None, device: Device) -> list[ModelColumn]:
    """Read the sources' results, and sort them into a column for each model and runtime."""
    results: dict[str, Result] = {}
    curves: dict[str, list[dict[str, Any]]] = {}
    candidates: dict[str, tuple[CandidateRecord, ...]] = {}
    places: dict[tuple[str, str | None], str] = {}
    for source in sources:
        source_results = _read(source)
        if source_results is None:
            assert not isinstance(source, Result)
            model = load_extractor(source, device=device)
            source_results = _results_of(model, data)
            # A result of release 0.1 has no hash of the config, and joins its model's column.
            source_results = [
                one.model_copy(update={"config_hash": model.config_hash}) for one in source_results
            ]
            if model.folder:
                places[model.identity] = _place_of(model.folder)
            if model.folder and (model.folder / METRICS).is_file():
                curves[model.weights_hash] = read_metrics(model.folder / METRICS)
            if model.provenance and model.provenance.adapter:
                candidates[model.weights_hash] = model.provenance.adapter.candidates
        results |= {result.key: result for result in source_results}

    entries: dict[_ColumnKey, ModelColumn] = {}
    colours = cycle(COLOURS)
    for result in results.values():
        identity = (*result.identity, result.runtime, result.variant)
        if identity not in entries:
            entries[identity] = ModelColumn(len(entries) + 1, next(colours), result.model)
            entries[identity].curves = curves.pop(result.weights_hash, [])
            entries[identity].candidates = candidates.pop(result.weights_hash, ())
        entries[identity].results.append(result)
    _rename_namesakes(entries, places)
    return list(entries.values())


def _rename_namesakes(
    entries: dict[_ColumnKey, ModelColumn], places: dict[tuple[str, str | None], str]
) -> None:
    """Tell columns of one name and runtime apart: by their folders, or else by a hash."""
    name_counts = Counter((entry.name, entry.runtime) for entry in entries.values())
    weight_counts = Counter((weights, runtime, variant) for weights, _, runtime, variant in entries)
    place_counts = Counter(places.values())
    for (weights, config, runtime, variant), entry in entries.items():
        if name_counts[entry.name, entry.runtime] <= 1:
            continue
        place = places.get((weights, config))
        if place and place_counts[place] == 1:
            entry.name += f" ({place})"
        elif config and weight_counts[weights, runtime, variant] > 1:
            entry.name += f" {config[:6]}"
        else:
            entry.name += f" {weights[:6]}"


def _place_of(folder: Path) -> str:
    """Tell a model from its namesakes by its run, its folder and the day that it was saved."""
    saved = date.fromtimestamp((folder / CONFIG).stat().st_mtime)
    return f"{'/'.join(folder.resolve().parts[-2:])}, {saved}"


def _read(source: Source) -> list[Result] | None:
    """Return the results that a source is or holds, or None if it names a model."""
    if isinstance(source, Result):
        return [source]
    if isinstance(source, Extractor):
        return None
    path = Path(source).expanduser()
    if path.suffix.lower() == ".json":
        return [read_result(path)]
    is_model = any((folder / CONFIG).exists() for folder in (path, path / "model"))
    files = sorted(path.glob("[!.]*.json")) if os.fspath(source) and not is_model else []
    return [read_result(file) for file in files] or None


def _results_of(model: Extractor, data: Data | None) -> list[Result]:
    """A model stands for its exports too; an export only for itself."""
    fresh = [] if data is None else [linear(model, data), geometry(model, data)]
    stored = [
        result
        for result in stored_results(model.folder, model.identity)
        if result.protocol != "parity"
        and (
            model.runtime == "eager"
            or (result.runtime, result.variant) == (model.runtime, model.variant)
        )
    ]
    if not stored:
        raise InputError(
            f"{model.name} has no results yet; add {as_option('data')}, or run 'trunkhub eval' "
            "first"
        )
    return fresh + sorted(stored, key=lambda result: result.runtime != model.runtime)
