"""`import`: a third party's checkpoint becomes a model folder."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import timm
import torch

from trunkhub.cards.writing import folder_with_card
from trunkhub.catalog.entries import Entry
from trunkhub.catalog.sources import load_catalog
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option, first_line, flag_of, suggest
from trunkhub.core.files import PathLike
from trunkhub.core.keywords import with_defaults
from trunkhub.core.sizes import Size, as_size, sides, size_in_words
from trunkhub.formats.model_folder import (
    Origin,
    check_model_args,
    sha256_of,
)
from trunkhub.importing.conversion import converted
from trunkhub.importing.described import described_folder, import_described
from trunkhub.importing.downloads import download_checkpoint
from trunkhub.importing.matching import find_backbone, method_name, read_backbone
from trunkhub.importing.options import ImportOptions
from trunkhub.importing.preprocessing import choose_preprocessing
from trunkhub.models.authors import authors_args, projection_width
from trunkhub.models.checkpoint_files import Saved, open_checkpoint
from trunkhub.models.config import portable_args, timm_config
from trunkhub.models.features import has_projection, mark_projection, preprocessing_of
from trunkhub.models.resizing import args_at_size, fit_image_size, traits_of
from trunkhub.models.resolver import check_timm_name, expanded
from trunkhub.models.saving import save_model

# CLIP's projection in the layouts of OpenAI, open_clip's timm towers and transformers.
_PROJECTIONS = ("visual.proj", "visual.head.proj.weight", "visual_projection.weight")
_BAD_ARGUMENTS = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def import_checkpoint(
    checkpoint: PathLike, out: PathLike, **options: Unpack[ImportOptions]
) -> Path:
    """Make a model folder of the backbone in a checkpoint.

    None of the pickle's code runs, and the classes that it names need not be installed.

    Args:
        checkpoint: A PyTorch or safetensors file, or the name of a download in the catalog.
            Weights that transformers saved need no `arch` while their configs lie beside them.
        out: A new folder.
        **options: Any of `ImportOptions`.

    Returns:
        The model folder.
    """
    options = with_defaults(ImportOptions, options)
    arch = options["arch"]
    method = options["method"]
    prefix = options["prefix"]
    model_args = options["model_args"]
    image_size = options["image_size"]
    mean = options["mean"]
    std = options["std"]

    folder = _new_folder(out)
    source = described_folder(expanded(checkpoint))
    if source and not (method or prefix or model_args):
        if arch:
            log.info(
                "Following the config.json beside the weights, in place of %s", as_option("arch")
            )
        return import_described(source, folder, image_size, mean, std)

    entry = _catalog_entry(checkpoint)
    download = entry.checkpoint if entry else None
    arch = arch or (entry.architecture if entry else None)
    if not arch:
        raise InputError(
            f"{as_option('arch')} is missing; name the timm architecture, such as resnet50"
        )
    check_timm_name(arch)
    method = method or (download.method if download else None)
    method = method_name(method) if method else None

    tagged_arch = arch
    arch = arch.partition(".")[0]
    arguments = portable_args(model_args or {})
    # Only a tag tells which activation a CLIP model has, so a bare architecture gets none.
    if tagged_arch != arch or "_clip_" not in arch:
        arguments = authors_args(tagged_arch) | arguments
    model = _build_headless(tagged_arch, arguments, None)
    size = None if image_size is None else fit_image_size(image_size, traits_of(arch, arguments))
    if size is not None:
        model = _build_headless(tagged_arch, arguments, size)

    timm_preprocessing = preprocessing_of(model)
    if size:
        timm_preprocessing = timm_preprocessing.model_copy(update={"input_size": (3, *sides(size))})
    preprocessing = choose_preprocessing(timm_preprocessing, tagged_arch, method, mean, std)
    if size is None and tagged_arch != arch and traits_of(arch, arguments).fixed_size:
        size = as_size(preprocessing.input_size[1:])  # It may differ from the default tag's.

    path = download_checkpoint(download) if download else expanded(checkpoint)
    backbone_prefix, classes = _load(
        path, model, method, prefix, options["head"], resample=image_size is not None
    )
    if has_projection(model) and tagged_arch == arch and "act_layer" not in arguments:
        _check_activation_is_named(arch)

    # The provenance records a command that repeats this import.
    command_options: dict[str, Any] = {"method": method, "prefix": prefix, "head": options["head"]}
    command_options |= {"model_args": arguments, "mean": mean, "std": std}
    command_options |= {"image_size": size_in_words(size) if size and image_size else None}
    url = download.url.partition("?")[0] if download else None  # a query may hold a signature
    config = timm_config(
        model,
        architecture=arch,
        model_args=args_at_size(arch, arguments, size),
        preprocessing=preprocessing,
        label_names=(),
    )
    with folder_with_card(folder) as draft:
        save_model(
            model,
            draft,
            config,
            name=entry.name if entry else f"{arch}.{method or _tag(path)}",
            method=method,
            license=entry.license if entry else None,
            origin=Origin(
                file=path.name,
                sha256=sha256_of(path),
                prefix=backbone_prefix,
                url=url,
                num_classes=classes,
            ),
            command=_command(entry.name if entry else path.name, tagged_arch, command_options),
        )
    return folder


def _check_activation_is_named(arch: str) -> None:
    """CLIP's ViTs were trained with GELU or QuickGELU, and their tensors do not show which."""
    quickgelu_arch = arch.replace("_clip_", "_clip_quickgelu_")
    if quickgelu_arch != arch and timm.is_model(quickgelu_arch):
        raise InputError(
            "a CLIP checkpoint does not show its activation; for OpenAI's QuickGELU give "
            f"{as_option('arch', quickgelu_arch)}, and for GELU give a tag, or "
            f'{{"act_layer": "gelu"}} as {as_option("model_args")}'
        )


def _new_folder(out: PathLike) -> Path:
    folder = expanded(out)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already; choose a new folder for {as_option('out')}")
    if folder.resolve() == Path.cwd():
        raise InputError(f"{as_option('out')} cannot be the current folder; name a new one")
    return folder


def _catalog_entry(checkpoint: PathLike) -> Entry | None:
    path = expanded(checkpoint)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the checkpoint file in it")
    if path.exists():
        return None
    downloads = {name: entry for name, entry in load_catalog().items() if entry.checkpoint}
    entry = downloads.get(str(checkpoint))
    if entry is None:
        remedy = suggest(
            str(checkpoint), downloads, "name a file, or a download in 'trunkhub list'"
        )
        raise InputError(f"no such checkpoint: {path} does not exist; {remedy}")
    if entry.checkpoint and entry.checkpoint.manual:
        raise InputError(f"{entry.name} cannot be fetched directly; {entry.remedy}")
    return entry


def _build_headless(arch: str, arguments: dict[str, Any], image_size: Size | None) -> Any:
    """Build the architecture without a head."""
    is_fixed = getattr(timm.get_pretrained_cfg(arch), "fixed_input_size", False)
    size = {"img_size": image_size} if image_size and is_fixed else {}
    try:
        json.dumps(check_model_args(arguments))
        return timm.create_model(arch, num_classes=0, **(size | arguments)).eval()
    except _BAD_ARGUMENTS as error:
        raise InputError(
            f"{as_option('model_args')} do not fit {arch}: {first_line(error)}"
        ) from error


def _load(
    path: Path, model: Any, method: str | None, prefix: str | None, head: bool, *, resample: bool
) -> tuple[str, int | None]:
    """Load the backbone, with `head` its classifier too. Return its prefix and count of classes."""
    named = model.pretrained_cfg.get("classifier") or ()
    classifiers = [named] if isinstance(named, str) else list(named)
    pretrained_cfg = model.pretrained_cfg
    tag_projection_width = projection_width(
        f"{pretrained_cfg['architecture']}.{pretrained_cfg.get('tag')}"
    )

    def load(saved: Mapping[str, Saved], has_projection_key: bool) -> tuple[str, int | None]:
        backbone = find_backbone(saved, model, method=method, prefix=prefix, where=str(path))
        key = f"{next(iter(classifiers), 'head')}.weight"
        weight = backbone.get(key)
        classes = weight.shape[0] if weight is not None and len(weight.shape) > 1 else None

        if head and classes is None:
            raise InputError(
                f"{path} has no classifier at {backbone.name(key)}; drop {as_option('head')}"
            )

        # A projection takes the classifier's place, and is kept because it gives the embedding.
        is_projection = classes and (has_projection_key or classes == tag_projection_width)
        if head or is_projection:
            model.reset_classifier(classes)
        if is_projection:
            mark_projection(model)
            classes = None
        model.load_state_dict(
            read_backbone(backbone, model, set(classifiers), str(path), resample=resample)
        )
        log.info(
            "Found the backbone at %s", repr(backbone.prefix) if backbone.prefix else "the top"
        )
        return backbone.prefix, classes

    with open_checkpoint(path) as saved, torch.no_grad():
        has_projection_key = any(key.endswith(_PROJECTIONS) for key in saved)
        try:
            return load(saved, has_projection_key)
        except InputError:
            renamed = converted(saved, model)
            if not renamed:
                raise
        log.info("Converting the checkpoint's layout to timm's")
        return load(renamed, has_projection_key)


def _tag(path: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "_", path.name.partition(".")[0].lower()).strip("_") or "imported"


def _command(source: str, arch: str, options: Mapping[str, Any]) -> str:
    words = ["trunkhub", "import", source, "--arch", arch, "--out", "DIR"]
    for name, value in options.items():
        flag = flag_of(name)
        if value is True:
            words += [flag]
        elif isinstance(value, Mapping):
            words += [flag, json.dumps(value)] if value else []
        elif isinstance(value, list | tuple):
            words += [flag, *map(str, value)]
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return shlex.join(words)
