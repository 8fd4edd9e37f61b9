"""Settings that make a timm model compute what its authors' code does, where timm's differ."""

from collections.abc import Mapping
from typing import Any

from trunkhub.models.resolver import ModelRef

_PROJECTION_MULTIPLE = 128
"""The width of every projection in timm is a multiple of this, and no count of its labels is."""


def authors_settings(ref: ModelRef, config: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the entries to lay over a model's `config`, if it has one: `model_args`, `projection`.

    Only timm's own weights get any. A classifier that somebody tuned from them keeps their tag, but
    it was trained as timm runs it.
    """
    config = config or {}
    name = _timm_name(ref, config)
    if name is None:
        return {}
    settings: dict[str, Any] = {}
    model_args = authors_args(name)
    if model_args:
        settings["model_args"] = model_args | (config.get("model_args") or {})
    if projection_width(name):
        settings["projection"] = True
    return settings


def _timm_name(ref: ModelRef, config: Mapping[str, Any]) -> str | None:
    """Return timm's name for these weights, or None if they are not timm's."""
    if ref.kind == "timm":
        return ref.location
    if ref.kind == "hub" and ref.location.startswith("timm/"):
        return ref.location.removeprefix("timm/").partition("@")[0]

    # A copy elsewhere is recognised by its tag, and by a head as wide as that tag's projection.
    tag = config.get("pretrained_cfg", {}).get("tag")
    outputs = config.get("num_classes")
    if not (tag and outputs and outputs % _PROJECTION_MULTIPLE == 0) or config.get("trunkhub"):
        return None
    name = f"{config['architecture']}.{tag}"
    return name if outputs == projection_width(name) else None


def authors_args(name: str) -> dict[str, Any]:
    """Return the arguments with which the weights of a timm name compute what their authors' do."""
    architecture = name.partition(".")[0]
    if architecture.startswith("vit_") and "_dinov3" in architecture:
        return {"global_pool": "token"}  # timm averages the patches
    notes = " ".join(getattr(_pretrained_cfg(name), "notes", None) or ())
    if "natively QuickGELU" in notes and "quickgelu" not in architecture:
        return {"act_layer": "quick_gelu"}
    return {}


def projection_width(name: str) -> int:
    """Return the width of a projection, such as CLIP's, that timm keeps as a classifier, or 0."""
    outputs: int = getattr(_pretrained_cfg(name), "num_classes", 0)
    return outputs if outputs % _PROJECTION_MULTIPLE == 0 else 0


def _pretrained_cfg(name: str) -> Any:
    import timm

    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:  # a tag of a later timm
        return None
