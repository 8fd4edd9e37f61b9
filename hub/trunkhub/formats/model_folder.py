"""The model folder: timm's own layout, with provenance under one extra key of its config."""

import hashlib
import json
import mmap
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, ValidationError
from safetensors import SafetensorError, safe_open

from trunkhub.core.errors import InputError, first_line
from trunkhub.core.options import describe
from trunkhub.core.version import __version__
from trunkhub.formats.decision import DecisionRule
from trunkhub.formats.results import DataRecord, Record
from trunkhub.formats.scoring import Scoring
from trunkhub.formats.versions import check_format, hash_of, read_json

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 3
"""Only a model from `fit` needs more than 1. See `Provenance.needed_format`."""
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CLASSES = "classes.safetensors"
RECIPE = "recipe.yaml"
CARD = "README.md"
METRICS = "metrics.jsonl"
CURVES = "curves.png"
FIT = "fit.json"
TRAINED_ON = "trained_on.npy"
RESULTS = "results"
EXPORTS = "exports"
EXPORT_SUFFIXES = (".onnx", ".pt", ".pt2")

_LOADER_OPTIONS = ("checkpoint_path", "cache_dir", "device", "features_only", "model_name")
_PREPROCESSING_KEYS = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
_TORCH_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{code}{bits}": f"{kind}{bits}"
    for code, kind in (("F", "float"), ("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}


class Origin(Record):
    """The third-party checkpoint that a model was imported from."""

    file: str
    """Its name, without folders."""
    sha256: str
    prefix: str
    """Where in it the backbone lay."""
    url: str | None = None
    num_classes: int | None = None
    """The outputs of its classifier, if it had one, whether or not that was kept."""


class StartComparison(Record):
    """k-NN top-1, in percent, of a fine-tuned model and of the model that it started from."""

    split: str
    """`val`, or `train` if no images were held out."""
    start: float
    final: float
    init_weight: float = 0.0
    """The weight of the pretrained model in the average that became the model."""

    @property
    def is_worse(self) -> bool:
        return self.final < self.start

    def in_words(self) -> str:
        images = "validation images" if self.split == "val" else "the images that it trained on"
        verdict = "Fine-tuning made the model worse: " if self.is_worse else ""
        change = f"{self.final:.1f}%, from {self.start:.1f}% at the start"
        return f"{verdict}k-NN top-1 on {images} is {change}"


class CandidateRecord(Record):
    """One model that `fit` compared, with its scores in percent on validation images."""

    name: str
    known: float | None
    """The mAP of held-out images of the classes that it was fitted to."""
    new: float | None
    """The mAP of held-out classes."""
    top1: float | None = None
    balanced: float | None = None
    images: int | None = None
    """How many held-out images it was scored on: those of one fold if fine-tuning won."""
    classifier: str | None = None
    chosen: bool = False


class Adapter(Record):
    """What `fit` learnt. Such a model's output is its embedding, and its classifier lies beside."""

    name: str
    is_last_layer: bool = True
    """Whether it lies in timm's classifier layer, as in format 2, and not in the pooling."""
    classifier: str = "class means"
    classes: tuple[str, ...]
    classes_sha256: str
    """Of the file that holds the classifier."""
    threshold: float | None
    """The least similarity of a known image to its class."""
    base_license: str | None = None
    candidates: tuple[CandidateRecord, ...] = ()


class Provenance(Record):
    """How a model came to be. Stored under the key `trunkhub` of `config.json`."""

    format: int = 1
    trunkhub_version: str = __version__
    name: str
    weights_hash: str
    method: str | None = None
    cdl: str | None = None
    """The CDL variant that regularised the method, if any."""
    init: str | None = None
    """The model that training started from; none means random weights."""
    against_init: StartComparison | None = None
    data: DataRecord | None = None
    hold_out: float = Field(0.0, ge=0, lt=1)
    """The fraction of the training split that was set aside for validation."""
    scoring: Scoring = "max_softmax"
    command: str | None = None
    """The command that reproduces the model, free of local paths."""
    license: str | None = None
    """The Hub's identifier of the weights' licence. One in the card takes precedence."""
    recipe: str | None = None
    """The bundled recipe that the model's own started from."""
    origin: Origin | None = None
    adapter: Adapter | None = None
    decision: DecisionRule | None = None
    """The operating point that `calibrate` chose."""

    @property
    def needed_format(self) -> int:
        """The lowest format that can hold this model, so that older releases can read it too."""
        if self.adapter is None:
            return 1
        return 2 if self.adapter.is_last_layer else 3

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
    pixel_range: tuple[float, float] | None = None
    projection: bool = False
    """Whether timm's classifier layer is a projection, such as CLIP's, that gives the embedding."""


def weights_hash(state: Mapping[str, "Tensor"]) -> str:
    """Hash tensors by name, type, shape and value, so that the container makes no difference."""
    import torch

    digest = hashlib.sha256()
    for name in sorted(state):
        tensor = state[name].detach().cpu()
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def config_hash(config: Mapping[str, Any]) -> str:
    """Hash the rest of a model's identity: architecture, classes, adapter and preprocessing."""
    # Optional parts are added only where they are set, so other models keep their stored hashes.
    network = [config.get(key) or None for key in ("architecture", "model_args", "global_pool")]
    if config.get("projection"):
        network.append("projection")

    preprocessing = [config.get("pretrained_cfg", config).get(key) for key in _PREPROCESSING_KEYS]
    preprocessing += config.get("pixel_range") or []

    adapter = (config.get("trunkhub") or {}).get("adapter") or {}
    names = config.get("label_names") or config.get("pretrained_cfg", {}).get("label_names")
    return hash_of([network, preprocessing, adapter.get("classes_sha256"), *(names or ())])[:16]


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
        # A safetensors file is the header's length in 8 bytes, the JSON header, and the data.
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


def is_transformers_config(config: Mapping[str, Any]) -> bool:
    return "model_type" in config and "architecture" not in config


def read_config(folder: Path, where: str | None = None) -> dict[str, Any]:
    """Read and check a model folder's `config.json`. Errors call the model `where`."""
    config = read_json(folder / CONFIG)
    where = where or str(folder)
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
    record = config.get("trunkhub")
    if record is None:
        return None
    version = record.get("format") if isinstance(record, dict) else None
    check_format(version, FORMAT, f"the model {where}")
    try:
        return Provenance.model_validate(record)
    except ValidationError as error:
        raise InputError(f"the config of {where} is damaged: {describe(error)}") from error


def write_model(
    folder: Path, state: Mapping[str, "Tensor"], config: Mapping[str, Any], provenance: Provenance
) -> None:
    """Create `folder` with the weights and timm's `config`. Call it on an `atomic_write` name."""
    from safetensors.torch import save_file

    folder.mkdir()
    record = {**config, "trunkhub": provenance.model_dump(mode="json")}
    (folder / CONFIG).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    # safetensors refuses channels-last and tied tensors; transformers wants the format named.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})
    shutil.copymode(folder / CONFIG, folder / WEIGHTS)  # safetensors ignores the umask
