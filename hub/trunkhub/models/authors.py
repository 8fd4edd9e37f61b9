"""Where timm runs published weights otherwise than their authors do, and how to follow them."""

from typing import Any

from trunkhub.models.resolver import ModelRef


def authors_settings(ref: ModelRef) -> dict[str, Any]:
    """Return the entries that a config needs besides timm's own: `model_args` and `projection`.

    Only timm's own weights get any. A model that somebody tuned from them keeps their tag, but it
    was trained as timm runs it.
    """
    if ref.kind == "timm":
        name = ref.location
    elif ref.kind == "hub" and ref.location.startswith("timm/"):
        name = ref.location.removeprefix("timm/").partition("@")[0]
    else:
        return {}
    settings = {"model_args": authors_args(name), "projection": _ends_in_projection(name)}
    return {key: value for key, value in settings.items() if value}


def authors_args(name: str) -> dict[str, Any]:
    """Return the arguments with which the weights of a timm name compute what their authors' do."""
    architecture = name.partition(".")[0]
    if architecture.startswith("vit_") and "_dinov3" in architecture:
        return {"global_pool": "token"}  # timm averages the patches
    notes = " ".join(getattr(_pretrained_cfg(name), "notes", None) or ())
    if "natively QuickGELU" in notes and "quickgelu" not in architecture:
        return {"act_layer": "quick_gelu"}
    return {}


def _ends_in_projection(name: str) -> bool:
    """timm keeps CLIP's projection as a classifier. No set of its labels has so round a size."""
    outputs = getattr(_pretrained_cfg(name), "num_classes", 0)
    return outputs > 0 and outputs % 128 == 0


def _pretrained_cfg(name: str) -> Any:
    import timm

    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:  # a tag of a later timm
        return None
