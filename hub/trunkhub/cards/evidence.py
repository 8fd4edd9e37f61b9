"""The results and exports in a model folder that belong to the weights that it holds now."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import safe_open

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, first_line
from trunkhub.core.files import PathLike
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.exports import INFO_KEY, damaged, read_metadata
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.model_folder import (
    EXPORT_SUFFIXES,
    EXPORTS,
    RESULTS,
    WEIGHTS,
    Provenance,
    config_hash,
    provenance_of,
    read_config,
    stored_weights_hash,
)
from trunkhub.formats.results import Record, Result, read_result, waiting_results

_STATISTICS = (".running_mean", ".running_var", ".num_batches_tracked")


class ExportRecord(Record):
    """The part of an export's metadata that a card needs."""

    weights_hash: str
    config_hash: str | None = None
    options: dict[str, Any]
    preprocessing: Preprocessing
    provenance: Provenance | None = None

    @property
    def identity(self) -> ModelIdentity:
        return ModelIdentity(self.weights_hash, self.config_hash)


@dataclass(frozen=True)
class Evidence:
    folder: Path
    config: dict[str, Any]
    provenance: Provenance
    """As recorded or, for a model that trunkhub did not make, just its name and hash."""
    weights_hash: str
    """Of the file as it is now."""
    results: dict[Path, Result]
    exports: dict[Path, ExportRecord]

    @property
    def measurements(self) -> list[Result]:
        """The results about the model rather than its exports, those on test images first."""
        results = [result for result in self.results.values() if result.protocol != "parity"]
        return sorted(results, key=lambda result: result.settings.get("split", "test") != "test")

    def data_name(self, result: Result) -> str:
        """Name a result's data, with its fingerprint if another row would otherwise look alike."""
        alike = [other for other in self.measurements if other.question == result.question]
        if len(alike) > 1:
            return f"{result.data.name} ({result.data.fingerprint[:8]})"
        return result.data.name

    @property
    def notes(self) -> dict[str, list[str]]:
        """What the results of each data set say about its splits and the images left out."""
        notes: dict[str, dict[str, None]] = {}
        for result in self.measurements:
            notes.setdefault(result.data.name, {}).update(dict.fromkeys(result.data.notes))
        return {name: list(texts) for name, texts in notes.items() if texts}

    @property
    def parameters(self) -> int:
        with safe_open(self.folder / WEIGHTS, "numpy") as tensors:
            names = [name for name in list(tensors.keys()) if not name.endswith(_STATISTICS)]
            return sum(math.prod(tensors.get_slice(name).get_shape()) for name in names)


def gather(folder: Path, name: str, *, cached: bool = True) -> Evidence:
    """Read a model folder and, if `cached`, the results in the cache. Nothing is written."""
    config = read_config(folder)
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{name} has no {WEIGHTS}; make a model folder with 'trunkhub import'")
    weights_hash = stored_weights_hash(folder / WEIGHTS)
    provenance = provenance_of(config, name) or Provenance(name=name, weights_hash=weights_hash)
    identity = ModelIdentity(weights_hash, config_hash(config))

    result_files = {path.name: path for path in _files(folder / RESULTS, (".json",))}
    if cached:
        result_files |= {path.name: path for path in waiting_results(weights_hash)}
    results = {}
    for _, path in sorted(result_files.items()):
        result = _matching_result(path, folder, identity)
        if result:
            results[path] = result

    exports = {}
    for path in _files(folder / EXPORTS, EXPORT_SUFFIXES):
        record = _matching_export(path, identity)
        if record:
            exports[path] = record
    return Evidence(folder, config, provenance, weights_hash, results, exports)


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() in suffixes and p.is_file())


def _matching_result(path: Path, folder: Path, model: ModelIdentity) -> Result | None:
    try:
        result = read_result(path)
    except InputError as error:
        log.warning("Left out a result: %s", error)
        return None
    if not result.identity.matches(model):
        if path.is_relative_to(folder):  # the cache holds those of all models with these weights
            log.warning("Left out %s: it was measured on other weights or another config", path)
        return None
    return result


def _matching_export(path: Path, model: ModelIdentity) -> ExportRecord | None:
    try:
        record = read_export(path)
    except InputError as error:
        log.warning("Left out an export: %s", error)
        return None
    if not record.identity.matches(model):
        log.warning("Left out %s: it was exported from other weights or another config", path)
        return None
    return record


def read_export(file: PathLike) -> ExportRecord:
    """Read what an exported file says about itself, without running any of it."""
    path = Path(file)
    text = read_metadata(path).get(INFO_KEY)
    if text is None:
        raise InputError(f"{path} has no record of its model; write it with 'trunkhub export'")
    try:
        return ExportRecord.model_validate_json(text)
    except ValidationError as error:
        raise damaged(path, first_line(error)) from error
