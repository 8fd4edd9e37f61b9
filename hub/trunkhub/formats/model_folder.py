"""The model folder: timm's own layout, with provenance under one extra key of its config."""

import hashlib
import json
import mmap
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError
from safetensors import SafetensorError, safe_open

from trunkhub.errors import InputError, first_line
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
RESULTS = "results"
EXPORTS = "exports"
EXPORT_SUFFIXES = (".onnx", ".pt", ".pt2")

_LOADER_OPTIONS = ("checkpoint_path", "cache_dir", "device", "features_only", "model_name")
_TORCH_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{code}{bits}": f"{kind}{bits}"
    for code, kind in (("F", "float"), ("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}

Scoring = Literal["max_softmax", "max_logit", "max_sigmoid", "reciprocal"]
"""How a head says that an image is of a known class.

`reciprocal` is ARPL's rule: the largest logit plus the mean of the squared features.
"""


class Origin(Record):
    """The third-party checkpoint that a model was imported from."""

    file: str
    """Its name, without folders."""
    sha256: str
    prefix: str
    """Where in it the backbone lay."""
    url: str | None = None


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
    hold_out: float = Field(0.0, ge=0, lt=1)
    """The share of the training split that was set aside for validation."""
    scoring: Scoring = "max_softmax"
    command: str | None = None
    """The command that reproduces the model, free of local paths."""
    license: str | None = None
    """The Hub's identifier of the weights' licence. One in the card takes precedence."""
    recipe: str | None = None
    """The bundled recipe that the model's own started from."""
    origin: Origin | None = None

    @property
    def methods(self) -> str | None:
        """The method with its regulariser, such as `ce+cdl_uni`."""
        cdl = self.cdl and f"cdl_{self.cdl.removeprefix('cdl_')}"
        return "+".join(filter(None, (self.method, cdl))) or None


def check_model_args(arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuse arguments that would steer timm's loader instead of describing a network."""
    for key in arguments:
        if key.startswith("pretrained") or key in _LOADER_OPTIONS:
            raise ValueError(f"{key!r} is the caller's to choose, not the model's; remove it")
    return arguments


class _Config(Record):
    """What a config must look like before timm sees it. Anybody can publish one."""

    architecture: str = Field(pattern=r"^\w+(\.[\w.-]+)?$")
    num_classes: int | None = Field(None, ge=0, strict=True)
    model_args: Annotated[dict[str, Any], AfterValidator(check_model_args)] | None = None
    pretrained_cfg: dict[str, Any] = Field(default_factory=dict)
    label_names: list[str] | dict[str, str] | None = None


def weights_hash(state: Mapping[str, "Tensor"]) -> str:
    """Hash tensors by name, type, shape and value, so that the container makes no difference."""
    import torch

    digest = hashlib.sha256()
    for name in sorted(state):
        tensor = state[name].detach().cpu()
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def stored_weights_hash(path: Path) -> str:
    """Return the `weights_hash` of the tensors in a safetensors file, without importing torch."""
    try:
        with safe_open(path, "numpy"):  # checks the header against the file's length
            pass
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the weights {path}: {first_line(error)}") from error
    digest = hashlib.sha256()
    with (
        path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        memoryview(mapped) as content,
    ):
        start = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(bytes(content[8:start]))
        for name in sorted(header.keys() - {"__metadata__"}):
            tensor = header[name]
            dtype = _TORCH_DTYPES.get(tensor["dtype"], tensor["dtype"])
            digest.update(f"{name} torch.{dtype} {tensor['shape']}\n".encode())
            begin, end = tensor["data_offsets"]
            digest.update(content[start + begin : start + end])
    return digest.hexdigest()


def sha256_of(path: Path) -> str:
    """Hash a file as it is."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_config(folder: Path, where: str | None = None) -> dict[str, Any]:
    """Read and check a model folder's `config.json`. Errors call the model `where`."""
    config, where = read_json(folder / CONFIG), where or str(folder)
    if "architecture" not in config:
        raise InputError(f"{CONFIG} of {where} names no 'architecture', so it is not a timm model")
    try:
        _Config.model_validate(config)
    except ValidationError as error:
        raise InputError(f"{CONFIG} of {where} is damaged: {describe(error)}") from error
    provenance_of(config, where)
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
