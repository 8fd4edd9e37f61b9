"""A result: what one protocol measured, on which weights and which data."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from trunkhub.console import log
from trunkhub.errors import InputError
from trunkhub.files import PathLike, cache_dir, write_text
from trunkhub.formats.versions import check_format, read_json
from trunkhub.options import describe
from trunkhub.version import __version__

FORMAT = 1


class Record(BaseModel):
    """Part of a stored file. Keys that a later version added are kept, not refused."""

    model_config = ConfigDict(extra="allow", frozen=True, use_attribute_docstrings=True)


class DataRecord(Record):
    """Identifies labelled images without saying where they lie."""

    name: str
    fingerprint: str
    num_classes: int
    sizes: dict[str, int]
    """Images in each split that was used."""
    notes: tuple[str, ...] = ()
    """How any split that the source lacks was made."""


class Result(Record):
    """One measurement of one model. Accuracies are in percent."""

    format: int = FORMAT
    trunkhub_version: str = __version__
    protocol: str
    protocol_version: int
    model: str
    weights_hash: str
    runtime: str
    """What computed the features: `eager` or `onnx`."""
    data: DataRecord
    settings: dict[str, Any] = {}
    metrics: dict[str, float | None]
    intervals: dict[str, tuple[float, float]] = {}
    """The 95% confidence interval of each metric that has one."""

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def read_result(path: PathLike) -> Result:
    """Read a result file."""
    record = read_json(Path(path))
    check_format(record.get("format"), FORMAT, f"the result {path}")
    try:
        return Result.model_validate(record)
    except ValidationError as error:
        raise InputError(f"{path} is not a result: {describe(error)}") from error


def store_result(result: Result, model_folder: Path | None, out: Path | None = None) -> Path:
    """Write `result` to `out`, else into its model's folder, else into the cache.

    Repeating a measurement replaces its file; other weights, data or settings get their own.
    """
    if out is None:
        folder = model_folder / "results" if model_folder else _waiting_room(result.weights_hash)
        out = folder / _file_name(result)
    write_text(out, result.to_json())
    log.info("Result saved to %s", out)
    return out


def adopt_results(model_folder: Path, weights_hash: str) -> None:
    """Move the cached results of these weights, such as those of an export, into their folder."""
    for path in sorted(_waiting_room(weights_hash).glob("[!.]*.json")):
        write_text(model_folder / "results" / path.name, path.read_text(encoding="utf-8"))
        path.unlink()
        log.info("Moved %s from the cache to %s", path.name, model_folder / "results")


def _waiting_room(weights_hash: str) -> Path:
    return cache_dir() / "results" / _slug(weights_hash)


def _file_name(result: Result) -> str:
    identity = [result.protocol_version, result.weights_hash, result.data.fingerprint]
    digest = hashlib.sha256(json.dumps([*identity, result.settings], sort_keys=True).encode())
    words = (result.protocol, result.data.name, result.runtime, digest.hexdigest()[:8])
    return "-".join(_slug(word) for word in words) + ".json"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:64] or "data"
