"""The model folder: timm's own layout, with provenance under one extra key of its config."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from trunkhub.errors import InputError
from trunkhub.formats.results import DataRecord, Record
from trunkhub.formats.versions import check_format, read_json
from trunkhub.options import describe
from trunkhub.version import __version__

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
RECIPE = "recipe.yaml"
CARD = "README.md"
METRICS = "metrics.jsonl"
CURVES = "curves.png"

Scoring = Literal["max_softmax", "max_logit", "max_sigmoid", "reciprocal"]
"""How a head says that an image is of a known class.

`reciprocal` is ARPL's rule: the largest logit plus the mean of the squared features.
"""


class Provenance(Record):
    """How a model came to be. Stored under the key `trunkhub` of `config.json`."""

    format: int = FORMAT
    trunkhub_version: str = __version__
    name: str
    weights_hash: str
    method: str | None = None
    cdl: str | None = None
    """The CDL variant that regularised the method, if any."""
    init: str | None = None
    """The model that training started from; none means random weights."""
    data: DataRecord | None = None
    scoring: Scoring = "max_softmax"
    command: str | None = None
    """The command that reproduces the model, free of local paths."""


def weights_hash(state: Mapping[str, "Tensor"]) -> str:
    """Hash tensors by name, type, shape and value, so that the container makes no difference."""
    import torch

    digest = hashlib.sha256()
    for name in sorted(state):
        tensor = state[name].detach().cpu()
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def read_config(folder: Path) -> dict[str, Any]:
    """Read and check a model folder's `config.json`."""
    config = read_json(folder / CONFIG)
    if not isinstance(config.get("architecture"), str):
        raise InputError(f"{folder / CONFIG} names no 'architecture', so it is not a timm model")
    provenance_of(config, str(folder))
    return config


def provenance_of(config: Mapping[str, Any], where: str) -> Provenance | None:
    """Return the provenance in a config, or None for a model that trunkhub did not make."""
    if (record := config.get("trunkhub")) is None:
        return None
    found = record.get("format") if isinstance(record, dict) else None
    check_format(found, FORMAT, f"the model {where}")
    try:
        return Provenance.model_validate(record)
    except ValidationError as error:
        raise InputError(f"the config of {where} is damaged: {describe(error)}") from error


def write_model(
    folder: Path, state: Mapping[str, "Tensor"], config: Mapping[str, Any], provenance: Provenance
) -> None:
    """Create `folder` with the weights and timm's `config`. Call it on a `staged` name."""
    from safetensors.torch import save_file

    folder.mkdir()
    record = {**config, "trunkhub": provenance.model_dump(mode="json")}
    (folder / CONFIG).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    # safetensors refuses channels-last and tied tensors; transformers wants the format named.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})
    shutil.copymode(folder / CONFIG, folder / WEIGHTS)  # safetensors ignores the umask
