"""What an exported file says about itself. Every format stores the same named strings."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ValidationError

from trunkhub.core.errors import InputError, first_line
from trunkhub.core.options import describe
from trunkhub.core.sizes import Size, size_in_words
from trunkhub.core.version import __version__
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.exports import HEAD_KEY, INFO_KEY, MEANS_KEY, damaged
from trunkhub.formats.model_folder import Provenance, Scoring
from trunkhub.formats.results import DataRecord, Record
from trunkhub.formats.versions import check_format
from trunkhub_export.arrays import Floats
from trunkhub_export.head import Head
from trunkhub_export.options import Format

FORMAT = 3
"""An export has the format that its model needs: see `Provenance.needed_format`."""

ExportPrecision = Literal["float32", "fp16", "int8"]

SUFFIXES: dict[Format, str] = {"onnx": ".onnx", "torchscript": ".pt", "pt2": ".pt2"}


class GraphOptions(Record):
    """The choices that decide what an export takes and returns."""

    returns: Literal["embeddings", "unit", "logits", "maps"] = "embeddings"
    precision: ExportPrecision = "float32"
    preprocess: bool = False
    dynamic_size: bool = False
    stages: tuple[int, ...] | None = None
    scores: bool = False


class Quantisation(Record):
    hash: str
    """Tells apart the int8 graphs of one set of weights."""
    int8_layers: int
    float_layers: int


class ExportInfo(Record):
    """The JSON record in an export's metadata."""

    format: int = 1
    trunkhub_version: str = __version__
    model: str
    weights_hash: str
    config_hash: str | None = None
    """Of the architecture, its arguments, the adapter and the model's own preprocessing."""
    options: GraphOptions
    preprocessing: Preprocessing
    resized: Size | None = None
    """The image size, if it is not the model's own."""
    recropped: bool = False
    """Whether the crop mode is not the model's own."""
    outputs: dict[str, int]
    """The name of each output, in order, and its number of channels."""
    classes: tuple[str, ...] | None = None
    provenance: Provenance | None = None
    calibration: DataRecord | None = None
    quantisation: Quantisation | None = None

    @property
    def scoring(self) -> Scoring:
        return self.provenance.scoring if self.provenance else "max_softmax"

    @property
    def threshold(self) -> float | None:
        adapter = self.provenance and self.provenance.adapter
        return adapter.threshold if adapter else None

    def head(self, weight: Floats, bias: Floats, means: Floats | None = None) -> Head:
        """Give a classifier's arrays the model's classes, scoring rule and operating point."""
        return Head(
            weight=weight,
            bias=bias,
            classes=self.classes,
            scoring=self.scoring,
            threshold=self.threshold,
            means=means,
            decision=self.provenance.decision if self.provenance else None,
        )

    @property
    def variant(self) -> str:
        """Name everything that makes these features differ from the eager model's."""
        options = self.options
        precision = f"int8-{self.quantisation.hash[:8]}" if self.quantisation else options.precision
        returns = "" if options.returns == "embeddings" else options.returns
        size = f"{size_in_words(self.resized)}px" if self.resized else ""
        crop = self.preprocessing.crop_mode * self.recropped
        return "+".join(
            filter(None, [precision, returns, "preprocess" * options.preprocess, size, crop])
        )


def format_of(path: Path) -> Format:
    """Tell an export's format from its name."""
    return next(name for name, suffix in SUFFIXES.items() if suffix == path.suffix.lower())


def encode(info: ExportInfo, head: Head | None) -> dict[str, str]:
    """Return the metadata to store. The head is little-endian float32 rows of `[weight, bias]`."""
    entries = {INFO_KEY: info.model_dump_json()}
    if head is not None:
        entries[HEAD_KEY] = _encode_rows(np.column_stack([head.weight, head.bias]))
        if head.means is not None:
            entries[MEANS_KEY] = _encode_rows(head.means)
    return entries


def _encode_rows(rows: Floats) -> str:
    return base64.b64encode(rows.astype("<f4").tobytes()).decode()


def _decode_rows(text: str, width: int, path: Path) -> Floats:
    try:
        return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, width)
    except ValueError as error:
        raise damaged(path, "its head does not fit its features") from error


def decode_info(entries: Mapping[str, str], path: Path) -> ExportInfo:
    if INFO_KEY not in entries:
        raise InputError(
            f"{path} was not written by 'trunkhub export', so its preprocessing is unknown; "
            "export the model with that command"
        )
    try:
        record = json.loads(entries[INFO_KEY])
        found = record.get("format") if isinstance(record, dict) else None
        check_format(found, FORMAT, f"the export {path}")
        return ExportInfo.model_validate(record)
    except json.JSONDecodeError as error:
        raise damaged(path, first_line(error)) from error
    except ValidationError as error:
        raise damaged(path, describe(error)) from error


def decode_head(entries: Mapping[str, str], info: ExportInfo, path: Path) -> Head | None:
    width = next(iter(info.outputs.values()))
    if HEAD_KEY in entries:
        rows = _decode_rows(entries[HEAD_KEY], width + 1, path)
    elif info.options.returns == "logits" and info.scoring not in ("reciprocal", "cosine"):
        rows = np.eye(width, width + 1, dtype=np.float32)  # the features are the logits already
    else:
        return None
    means = _decode_rows(entries[MEANS_KEY], width, path) if MEANS_KEY in entries else None
    return info.head(rows[:, :-1].copy(), rows[:, -1].copy(), means)
