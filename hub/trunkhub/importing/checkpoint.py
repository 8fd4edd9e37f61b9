"""`import`: a third party's checkpoint becomes a model folder."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from trunkhub.cards.writing import write_card
from trunkhub.catalog.entries import Entry
from trunkhub.catalog.sources import load_catalog
from trunkhub.console import log
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.errors import InputError, first_line, suggest
from trunkhub.files import PathLike, staged
from trunkhub.formats.model_folder import (
    Origin,
    Provenance,
    check_model_args,
    sha256_of,
    weights_hash,
    write_model,
)
from trunkhub.importing.archives import open_checkpoint
from trunkhub.importing.downloads import download_checkpoint
from trunkhub.importing.matching import Backbone, find_backbone, read_backbone
from trunkhub.importing.methods import METHODS, Method, method_name
from trunkhub.models.config import portable_args, timm_config
from trunkhub.models.resolver import check_timm_name, expanded

_LARGEST_UNCROPPED = 96
_BAD_ARGUMENTS = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def import_checkpoint(
    checkpoint: PathLike,
    out: PathLike,
    *,
    arch: str | None = None,
    method: str | None = None,
    prefix: str | None = None,
    head: bool = False,
    model_args: Mapping[str, Any] | None = None,
    image_size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Path:
    """Make a model folder of the backbone in a checkpoint, and return the folder.

    None of the pickle's code runs, and the classes that it names need not be installed.

    Args:
        checkpoint: A PyTorch or safetensors file, or the name of a download in the catalog.
        out: A new folder.
        arch: The timm architecture. A catalog name implies it.
        method: Whose checkpoint this is. It picks among copies and sets the preprocessing.
        prefix: Where the backbone lies, if there are several. The path's end is enough.
        head: Keep the linear classifier too. Without this it is dropped like any projector.
        model_args: Arguments for the architecture.
        image_size: The side of the input, if not the architecture's usual one.
        mean: The three channel means, if not the method's or ImageNet's.
        std: Likewise the deviations.
    """
    folder, entry = _new_folder(out), _catalog_entry(checkpoint)
    download = entry.checkpoint if entry else None
    if not (arch := arch or (entry.architecture if entry else None)):
        raise InputError("--arch is missing; name the timm architecture, such as resnet50")
    check_timm_name(arch)
    method = method or (download.method if download else None)
    method = method_name(method) if method else None
    arch, arguments = arch.partition(".")[0], portable_args(model_args or {})
    model = _blank(arch, arguments, image_size)
    preprocessing = _preprocessing(model, METHODS.get(method or ""), image_size, mean, std)
    path = download_checkpoint(download) if download else expanded(checkpoint)
    state, found_at = _read(path, model, method, prefix, head)
    given: dict[str, Any] = {"method": method, "prefix": prefix, "head": head}
    given |= {"model_args": arguments, "image_size": image_size, "mean": mean, "std": std}
    url = download.url.partition("?")[0] if download else None  # a query may hold a signature
    provenance = Provenance(
        name=entry.name if entry else f"{arch}.{method or _tag(path)}",
        weights_hash=weights_hash(state),
        method=method,
        license=entry.license if entry else None,
        origin=Origin(file=path.name, sha256=sha256_of(path), prefix=found_at, url=url),
        command=_command(entry.name if entry else path.name, arch, given),
    )
    config = timm_config(
        model, architecture=arch, model_args=arguments, preprocessing=preprocessing, label_names=()
    )
    with staged(folder.resolve()) as draft:
        write_model(draft, state, config, provenance)
    write_card(folder)
    if method is None and mean is None:
        log.info(
            "Assumed ImageNet's normalisation. For SimCLR, which has none, add --method simclr"
        )
    return folder


def _new_folder(out: PathLike) -> Path:
    folder = expanded(out)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already; choose a new folder for --out")
    if folder.resolve() == Path.cwd():
        raise InputError("--out cannot be the current folder; name a new one")
    return folder


def _catalog_entry(checkpoint: PathLike) -> Entry | None:
    path = expanded(checkpoint)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the checkpoint file in it")
    if path.exists():
        return None
    downloads = {name: entry for name, entry in load_catalog().items() if entry.checkpoint}
    if (entry := downloads.get(str(checkpoint))) is None:
        remedy = suggest(
            str(checkpoint), downloads, "name a file, or a download in 'trunkhub list'"
        )
        raise InputError(f"no such checkpoint: {path} does not exist; {remedy}")
    if entry.checkpoint and entry.checkpoint.manual:
        raise InputError(f"{entry.name} cannot be fetched directly; {entry.remedy}")
    return entry


def _blank(arch: str, arguments: dict[str, Any], image_size: int | None) -> Any:
    """Build the architecture without a head."""
    if image_size is not None and image_size < 1:
        raise InputError(f"--image-size {image_size} must be positive")
    is_fixed = getattr(timm.get_pretrained_cfg(arch), "fixed_input_size", False)
    size = {"img_size": image_size} if image_size and is_fixed else {}
    try:
        json.dumps(check_model_args(arguments))
        return timm.create_model(arch, num_classes=0, **(size | arguments)).eval()
    except _BAD_ARGUMENTS as error:
        raise InputError(f"--model-args do not fit {arch}: {first_line(error)}") from error


def _preprocessing(
    model: Any,
    method: Method | None,
    image_size: int | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Preprocessing:
    """Return the baselines' shared evaluation: the stock weights' settings would not be theirs."""
    method = method or Method()
    channels, *sides = timm.data.resolve_model_data_config(model)["input_size"]
    height, width = (image_size, image_size) if image_size else sides
    usual = (
        (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD) if method.normalised else ([0] * 3, [1] * 3)
    )
    mean, std = usual[0] if mean is None else mean, usual[1] if std is None else std
    if channels != 3:
        raise InputError(f"the model takes {channels} channels; trunkhub reads RGB")
    if len(mean) != 3 or len(std) != 3 or 0 in std or not all(0 <= v <= 1 for v in (*mean, *std)):
        raise InputError("--mean and --std each take three numbers on a scale from 0 to 1")
    return Preprocessing(
        input_size=(3, height, width),
        interpolation=method.interpolation,
        crop_pct=0.875 if height > _LARGEST_UNCROPPED else 1.0,
        crop_mode="center",
        mean=(mean[0], mean[1], mean[2]),
        std=(std[0], std[1], std[2]),
    )


def _read(
    path: Path, model: Any, method: str | None, prefix: str | None, head: bool
) -> tuple[dict[str, Tensor], str]:
    """Return the model's tensors and their prefix. With `head`, the model gains the classifier."""
    named = model.pretrained_cfg.get("classifier") or ()
    classifiers = [named] if isinstance(named, str) else list(named)
    with open_checkpoint(path) as saved, torch.no_grad():
        backbone = find_backbone(saved, model, method=method, prefix=prefix, where=str(path))
        log.info(
            "Found the backbone at %s", repr(backbone.prefix) if backbone.prefix else "the top"
        )
        if head:
            model.reset_classifier(_count_classes(backbone, classifiers, path))
        return read_backbone(backbone, model, set(classifiers), str(path)), backbone.prefix


def _count_classes(backbone: Backbone, classifiers: list[str], path: Path) -> int:
    key = f"{next(iter(classifiers), 'head')}.weight"
    weight = backbone.get(key)
    if weight is None or len(weight.shape) < 2:
        raise InputError(f"{path} has no classifier at {backbone.name(key)}; drop --head")
    return weight.shape[0]


def _tag(path: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "_", path.name.partition(".")[0].lower()).strip("_") or "imported"


def _command(source: str, arch: str, options: Mapping[str, Any]) -> str:
    words = ["trunkhub", "import", source, "--arch", arch, "--out", "DIR"]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            words += [flag]
        elif isinstance(value, Mapping):
            words += [flag, json.dumps(value)] if value else []
        elif isinstance(value, list | tuple):
            words += [flag, *map(str, value)]
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return shlex.join(words)
