"""Works out what a MODEL argument names, without loading the model."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from trunkhub.catalog.downloads import download
from trunkhub.catalog.entries import HUB_PATTERN, SOURCE, Entry
from trunkhub.core.errors import InputError, suggest
from trunkhub.core.files import PathLike
from trunkhub.formats.model_folder import (
    CONFIG,
    EXPORT_SUFFIXES,
    EXPORTS,
    FIT,
    RECIPE,
    is_transformers_config,
    provenance_of,
    read_config,
)
from trunkhub.formats.versions import read_json

OWN_ARCHITECTURES = re.compile(
    r"(resnet(18|34|50|101)|preact_resnet(18|34)|densenet121|mobilenetv2)_small"
    r"|wrn28_10|arpl_convnet"
)
"""What `trunkhub.architectures` registers, for code that must not import torch to find out."""

_FORMS = (
    "MODEL is a catalog or timm name, the Hub's owner/name, a model or run folder, "
    "or an exported file"
)


@dataclass(frozen=True)
class ModelRef:
    """Where a model is."""

    kind: Literal["timm", "hub", "folder", "transformers", "export"]
    """`transformers` is a local folder in that format. On the Hub, only the config tells."""
    name: str
    """A name that is safe to publish: never a local path."""
    location: str
    """A timm name, `owner/name[@revision]` or a local path, according to `kind`."""
    entry: Entry | None = None
    """The catalog entry, if the model was named by one."""

    @property
    def timm_name(self) -> str:
        """What to give `timm.create_model`."""
        if self.kind == "export":
            raise InputError(
                f"{self.location} is an exported file, which runs but holds no timm model; "
                "name the model that it was exported from"
            )
        if self.kind == "timm":
            return self.location
        if self.kind == "hub":
            return f"hf-hub:{self.location}"
        return f"local-dir:{self.location}"

    @property
    def folder(self) -> Path | None:
        """The local model folder that this is, or in whose `exports` it lies.

        Results go there, so a catalog's folders, which may be shared or read-only, do not count.
        """
        if self.kind == "folder" and self.entry is None:
            return Path(self.location)
        if self.kind == "export":
            parent = Path(self.location).absolute().parent
            if parent.name == EXPORTS and (parent.parent / CONFIG).is_file():
                return parent.parent
        return None


def resolve_model(model: PathLike, *, needs_weights: bool = True) -> ModelRef:
    """Work out what `model` names. An existing model on disk wins over a name.

    A catalog entry without weights is refused, or else resolves to its bare architecture.
    """
    text = os.fspath(model)
    if not text.strip():
        raise InputError(f"the model name is empty; {_FORMS}")

    scheme, colon, rest = text.partition(":")
    if colon and isinstance(model, str) and scheme.lower() in ("hf-hub", "hf_hub"):
        if not re.fullmatch(HUB_PATTERN, rest):
            raise InputError(f"{text!r} is not of the form hf-hub:owner/name[@revision]")
        return ModelRef("hub", rest, rest)
    if colon and isinstance(model, str) and scheme.lower() == "local-dir":
        return _from_disk(expanded(rest))

    path = expanded(text)
    is_bare_name = isinstance(model, str) and text == path.name and text != ".."
    if isinstance(model, str) and _names_a_repository(text):
        return _from_repository(text)
    if not is_bare_name or path.suffix.lower() in EXPORT_SUFFIXES or _model_folder(path):
        return _from_disk(path)
    try:
        return _from_name(text, needs_weights)
    except InputError:
        if path.exists():
            return _from_disk(path)  # This raises an error that says what the path lacks.
        raise


def _catalog(*, refresh: bool = False) -> Mapping[str, Entry]:
    """Import the catalog late: a path does not need it, and a serving install cannot read it."""
    from trunkhub.catalog.sources import load_catalog

    return load_catalog(refresh=refresh)


def check_timm_name(name: str) -> None:
    """Refuse an `architecture` or `architecture.tag` that neither timm nor trunkhub has."""
    import timm

    import trunkhub.architectures  # noqa: F401

    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        remedy = suggest(architecture, timm.list_models(), "trunkhub.list_models() has the names")
        raise InputError(f"unknown model {name!r}; {remedy}")

    configs = timm.models.get_arch_pretrained_cfgs(architecture) if tag else {}
    timm_names = [tagged for tagged, config in configs.items() if config.source != SOURCE]
    if tag and name not in timm_names:
        catalog_names = [
            entry.name for entry in _catalog().values() if entry.architecture == architecture
        ]
        remedy = suggest(
            name,
            [*catalog_names, *timm_names],
            f"'trunkhub list --all {architecture}' has its tags",
        )
        raise InputError(f"{architecture} has no weights tagged {tag!r}; {remedy}")


def _names_a_repository(text: str) -> bool:
    """Tell whether `a/b` is a Hub repository. If `a` is a folder here, it is a mistyped path."""
    is_file = text.lower().endswith((*EXPORT_SUFFIXES, ".json", ".pth", ".safetensors"))
    if is_file or text.startswith(".") or not re.fullmatch(HUB_PATTERN, text):
        return False
    if not Path(text).parent.exists():
        return True
    is_listed = any(entry.repo == text for entry in _catalog().values())
    return is_listed and _model_folder(Path(text)) is None


def _from_repository(name: str) -> ModelRef:
    """Without a revision, a repository that the catalog pins means the pinned commit."""
    for entry in _catalog().values():
        if entry.repo == name:
            ref = _from_name(entry.name, needs_weights=True)
            return ref if entry.is_timms else replace(ref, name=name)
    try:
        download(name, CONFIG)
    except InputError as error:
        raise InputError(f"no such model: {name} does not exist here, and {error}") from error
    return ModelRef("hub", name, name)


def _from_name(name: str, needs_weights: bool) -> ModelRef:
    entry = _catalog().get(name) if "." in name else None
    if entry is None:
        try:
            check_timm_name(name)
            return ModelRef("timm", name, name)
        except InputError:
            # The model may have been pushed since the Hub's namespaces were last listed.
            entry = _catalog(refresh=True).get(name) if "." in name else None
            if entry is None:
                raise

    if entry.weights is None:
        if needs_weights:
            raise InputError(f"{name} has no weights in the catalog; {entry.remedy}")
        return ModelRef("timm", name, entry.architecture, entry)
    if entry.is_timms:
        return ModelRef("timm", name, name, entry)
    if entry.weights.startswith("hf-hub:"):
        return ModelRef("hub", name, entry.weights.removeprefix("hf-hub:"), entry)
    folder = _model_folder(Path(entry.weights))
    if folder is None:
        raise InputError(f"the catalog places {name} in {entry.weights}, where no model is")
    return ModelRef("folder", name, str(folder), entry)


def expanded(text: PathLike) -> Path:
    """Return a path with any home folder spelt out."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Path's raises for a name like "~draft"


def _model_folder(path: Path) -> Path | None:
    return next((folder for folder in (path, path / "model") if (folder / CONFIG).is_file()), None)


def _from_disk(path: Path) -> ModelRef:
    folder = _model_folder(path)
    if folder:
        if is_transformers_config(read_json(folder / CONFIG)):
            return ModelRef("transformers", path.resolve().name, str(folder))
        provenance = provenance_of(read_config(folder), str(folder))
        name = provenance.name if provenance else path.resolve().name
        return ModelRef("folder", name, str(folder))

    if not path.exists():
        remedy = _FORMS
        if re.fullmatch(HUB_PATTERN, str(path)) and path.parent.is_dir():
            remedy += f"; {path.parent} is a folder here, so the Hub's model is hf-hub:{path}"
        raise InputError(f"no such model: {path} does not exist; {remedy}")
    if path.is_file():
        if path.suffix.lower() not in EXPORT_SUFFIXES:
            raise InputError(
                f"the file {path} is not a model; name its folder, "
                "or convert a checkpoint with 'trunkhub import'"
            )
        return ModelRef("export", path.name, str(path))

    for file, command in ((RECIPE, "train"), (FIT, "fit")):
        if (path / file).is_file():
            raise InputError(
                f"the run {path} has no model yet; repeat its {command} command to finish it"
            )
    raise InputError(f"{path} is not a model or run folder: it holds no {CONFIG}")
