"""What an exported file says about itself. Every format stores the same named strings."""

import base64
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from trunkhub.data.preprocessing import Preprocessing
from trunkhub.errors import InputError, first_line
from trunkhub.formats.model_folder import Provenance, Scoring
from trunkhub.formats.results import DataRecord, Record
from trunkhub.formats.versions import check_format
from trunkhub.options import describe
from trunkhub.version import __version__

FORMAT = 1
INFO_KEY = "trunkhub"
HEAD_KEY = "trunkhub.head"

Format = Literal["onnx", "torchscript", "pt2"]
Returns = Literal["embeddings", "unit", "logits", "maps"]
Precision = Literal["float32", "fp16", "int8"]
Floats = NDArray[np.float32]

SUFFIXES: dict[Format, str] = {"onnx": ".onnx", "torchscript": ".pt", "pt2": ".pt2"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Head:
    """A classifier over an extractor's features: logits are `features @ weight.T + bias`."""

    weight: Floats
    """(classes, features)"""
    bias: Floats
    classes: tuple[str, ...] | None = None
    scoring: Scoring = "max_softmax"

    def __call__(self, features: Floats) -> Floats:
        """Return the logits of (N, D) features."""
        return features @ self.weight.T + self.bias


class GraphOptions(Record):
    """The choices that decide what an export takes and returns."""

    returns: Returns = "embeddings"
    precision: Precision = "float32"
    preprocess: bool = False
    dynamic_size: bool = False
    stages: tuple[int, ...] | None = None


class Quantisation(Record):
    hash: str
    """Tells apart the int8 graphs of one set of weights."""
    int8_layers: int
    float_layers: int


class ExportInfo(Record):
    """The JSON record in an export's metadata."""

    format: int = FORMAT
    trunkhub_version: str = __version__
    model: str
    weights_hash: str
    options: GraphOptions
    preprocessing: Preprocessing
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
    def variant(self) -> str:
        """Name everything that makes these features differ from the eager model's."""
        options = self.options
        precision = f"int8-{self.quantisation.hash[:8]}" if self.quantisation else options.precision
        returns = "" if options.returns == "embeddings" else options.returns
        return "+".join(filter(None, [precision, returns, "preprocess" * options.preprocess]))


def format_of(path: Path) -> Format:
    """Tell an export's format from its name."""
    return next(name for name, suffix in SUFFIXES.items() if suffix == path.suffix.lower())


def encode(info: ExportInfo, head: Head | None) -> dict[str, str]:
    """Return the metadata to store. The head is little-endian float32 rows of `[weight, bias]`."""
    entries = {INFO_KEY: info.model_dump_json()}
    if head is not None:
        rows = np.column_stack([head.weight, head.bias]).astype("<f4")
        entries[HEAD_KEY] = base64.b64encode(rows.tobytes()).decode()
    return entries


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
        try:
            rows = np.frombuffer(base64.b64decode(entries[HEAD_KEY]), "<f4").reshape(-1, width + 1)
        except ValueError as error:
            raise damaged(path, "its head does not fit its features") from error
    elif info.options.returns == "logits" and info.scoring != "reciprocal":
        rows = np.eye(width, width + 1, dtype=np.float32)  # the features are the logits already
    else:
        return None
    weight, bias = rows[:, :-1].copy(), rows[:, -1].copy()
    return Head(weight=weight, bias=bias, classes=info.classes, scoring=info.scoring)


def read_entries(path: Path) -> dict[str, str]:
    """Read an export's metadata without running any of it."""
    if format_of(path) == "onnx":
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise damaged(path, "it is not an ONNX file") from error
        return {entry.key: entry.value for entry in model.metadata_props}
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/extra/")[2]: name for name in archive.namelist()}
            keys = members.keys() & {INFO_KEY, HEAD_KEY}
            return {key: archive.read(members[key]).decode() for key in keys}
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise damaged(path, first_line(error)) from error


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"cannot load the export {path}: {cause}; export the model again")
