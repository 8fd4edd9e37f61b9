"""The one reading of a MODEL argument. It describes the model and loads nothing."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trunkhub.errors import InputError, suggest
from trunkhub.files import PathLike
from trunkhub.formats.model_folder import (
    CONFIG,
    EXPORT_SUFFIXES,
    RECIPE,
    provenance_of,
    read_config,
)

_FORMS = "MODEL is a timm name, hf-hub:owner/name, a model or run folder, or an exported file"


@dataclass(frozen=True)
class ModelRef:
    """Where a model is."""

    kind: Literal["timm", "hub", "folder", "export"]
    name: str
    """A name that is safe to publish: never a local path."""
    location: str
    """A timm name, `owner/name[@revision]` or a local path, according to `kind`."""

    @property
    def timm_name(self) -> str:
        """What to give `timm.create_model`."""
        if self.kind == "export":
            raise InputError(
                f"{self.location} is an exported file, which can only embed and be evaluated; "
                "name the model that it was exported from"
            )
        return {"timm": "", "hub": "hf-hub:", "folder": "local-dir:"}[self.kind] + self.location

    @property
    def folder(self) -> Path | None:
        """The local model folder that this is, or in whose `exports` it lies."""
        if self.kind == "folder":
            return Path(self.location)
        if self.kind == "export":
            parent = Path(self.location).absolute().parent
            if parent.name == "exports" and (parent.parent / CONFIG).is_file():
                return parent.parent
        return None


def resolve_model(model: PathLike) -> ModelRef:
    """Work out what `model` names. An existing model on disk wins over a timm name."""
    text = os.fspath(model)
    if not text.strip():
        raise InputError(f"the model name is empty; {_FORMS}")
    scheme, _, rest = text.partition(":")
    if scheme in ("hf-hub", "hf_hub"):
        if not re.fullmatch(r"[\w.-]+/[\w.-]+(@\S+)?", rest):
            raise InputError(f"{text!r} is not of the form hf-hub:owner/name[@revision]")
        return ModelRef("hub", rest, rest)
    if scheme == "local-dir":
        return _from_disk(Path(rest).expanduser())
    path = Path(text).expanduser()
    is_bare_name = isinstance(model, str) and text == path.name and text != ".."
    if not is_bare_name or path.suffix.lower() in EXPORT_SUFFIXES or _model_folder(path):
        return _from_disk(path)
    try:
        check_timm_name(text)
    except InputError:
        if path.exists():
            return _from_disk(path)  # says what is wrong with it
        raise
    return ModelRef("timm", text, text)


def check_timm_name(name: str) -> None:
    """Refuse an `architecture` or `architecture.tag` that timm does not know."""
    import timm

    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        remedy = suggest(architecture, timm.list_models(), "trunkhub.list_models() has the names")
        raise InputError(f"unknown model {name!r}; {remedy}")
    tagged = timm.list_models(f"{architecture}.*", include_tags=True) if tag else []
    if tag and name not in tagged:
        remedy = suggest(name, tagged or [architecture])
        raise InputError(f"{architecture} has no weights tagged {tag!r}; {remedy}")


def _model_folder(path: Path) -> Path | None:
    return next((folder for folder in (path, path / "model") if (folder / CONFIG).is_file()), None)


def _from_disk(path: Path) -> ModelRef:
    if folder := _model_folder(path):
        provenance = provenance_of(read_config(folder), str(folder))
        name = provenance.name if provenance else path.resolve().name
        return ModelRef("folder", name, str(folder))
    if not path.exists():
        raise InputError(f"no such model: {path} does not exist; {_FORMS}")
    if path.is_file():
        if path.suffix.lower() not in EXPORT_SUFFIXES:
            raise InputError(f"the file {path} is not a model; {_FORMS}")
        return ModelRef("export", path.name, str(path))
    if (path / RECIPE).is_file():
        raise InputError(f"the run {path} has no model yet; repeat its train command to finish it")
    raise InputError(f"{path} is not a model or run folder: it holds no {CONFIG}")
