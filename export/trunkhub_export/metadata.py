"""What an exported file says about itself. Every format stores the same named strings."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from trunkhub.core.errors import InputError, first_line
from trunkhub.core.options import describe
from trunkhub.core.sizes import Size
from trunkhub.core.version import __version__
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.exports import HEAD_KEY, INFO_KEY, MEANS_KEY, damaged
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.model_folder import Provenance
from trunkhub.formats.results import DataRecord, Record
from trunkhub.formats.scoring import Scoring
from trunkhub.formats.versions import check_format
from trunkhub_export.arrays import Floats
from trunkhub_export.head import Head
from trunkhub_export.options import Format
from trunkhub_export.variant import StoredOutput, StoredPrecision, Variant

FORMAT = 3
"""An export has the format that its model needs: see `Provenance.needed_format`."""

SUFFIXES: dict[Format, str] = {"onnx": ".onnx", "torchscript": ".pt", "pt2": ".pt2"}


class GraphOptions(Record):
    """The choices that decide what an export takes and returns."""

    returns: StoredOutput = "embeddings"
    precision: StoredPrecision = "float32"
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
    """Of the architecture, its arguments, the adapter and preprocessing; None from release 0.1."""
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
    def identity(self) -> ModelIdentity:
        return ModelIdentity(self.weights_hash, self.config_hash)

    @property
    def num_features(self) -> int:
        """The channels of the first output, which holds the features."""
        return next(iter(self.outputs.values()))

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
    def variant(self) -> Variant:
        return Variant(
            precision=self.options.precision,
            quantisation_hash=self.quantisation.hash if self.quantisation else None,
            returns=self.options.returns,
            preprocess=self.options.preprocess,
            image_size=self.resized,
            crop_mode=self.preprocessing.crop_mode if self.recropped else None,
        )


def format_of(path: Path) -> Format:
    """Tell an export's format from its name."""
    return next(name for name, suffix in SUFFIXES.items() if suffix == path.suffix.lower())


def encode_metadata(info: ExportInfo, head: Head | None) -> dict[str, str]:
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
        stored_format = record.get("format") if isinstance(record, dict) else None
        check_format(stored_format, FORMAT, f"the export {path}")
        return ExportInfo.model_validate(record)
    except json.JSONDecodeError as error:
        raise damaged(path, first_line(error)) from error
    except ValidationError as error:
        raise damaged(path, describe(error)) from error


def decode_head(entries: Mapping[str, str], info: ExportInfo, path: Path) -> Head | None:
    width = info.num_features
    if HEAD_KEY in entries:
        rows = _decode_rows(entries[HEAD_KEY], width + 1, path)
    elif info.options.returns == "logits" and info.scoring not in ("reciprocal", "cosine"):
        rows = np.eye(width, width + 1, dtype=np.float32)  # the features are the logits already
    else:
        return None
    means = _decode_rows(entries[MEANS_KEY], width, path) if MEANS_KEY in entries else None
    weight = rows[:, :-1].copy()
    bias = rows[:, -1].copy()
    return info.head(weight, bias, means)
