"""A model's `config.json`: how to write one, and how to get one for any MODEL."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trunkhub.core.errors import InputError
from trunkhub.formats.model_folder import config_hash, sha256_of, stored_weights_hash
from trunkhub.formats.versions import hash_of
from trunkhub.models.authors import authors_settings
from trunkhub.models.resolver import ModelRef
from trunkhub.models.stored import fetch

if TYPE_CHECKING:
    from torch import nn

    from trunkhub.data.preprocessing import Preprocessing

# The rest of a `pretrained_cfg` describes timm's own weights: their tag, licence and source.
_ARCHITECTURE_KEYS = ("first_conv", "classifier", "fixed_input_size", "min_input_size")


def timm_config(
    model: "nn.Module",
    *,
    architecture: str,
    model_args: Mapping[str, Any],
    preprocessing: "Preprocessing",
    label_names: Sequence[str] | None,
) -> dict[str, Any]:
    """Return the config from which timm and transformers rebuild `model`, for `write_model`."""
    from trunkhub.models.features import has_projection

    timm_model: Any = model
    num_classes = timm_model.num_classes
    if label_names and len(label_names) != num_classes:
        raise InputError(f"{len(label_names)} label names do not fit {num_classes} classes")
    pretrained_cfg = timm_model.pretrained_cfg
    config = {
        "architecture": architecture.partition(".")[0],
        "num_classes": num_classes,
        "num_features": timm_model.num_features,
        "model_args": portable_args(model_args),
        "pretrained_cfg": {
            **preprocessing.model_dump(mode="json", exclude={"pixel_range"}),
            **{key: pretrained_cfg[key] for key in _ARCHITECTURE_KEYS if key in pretrained_cfg},
            "num_classes": num_classes,
        },
    }
    if has_projection(model):
        config["projection"] = True
    if preprocessing.pixel_range:
        config["pixel_range"] = list(preprocessing.pixel_range)
    if label_names:
        config["label_names"] = list(label_names)
    return config


def portable_args(model_args: Mapping[str, Any]) -> dict[str, Any]:
    """Drop `num_classes`, which transformers passes itself and would then pass twice."""
    return {key: value for key, value in model_args.items() if key != "num_classes"}


def config_of(ref: ModelRef) -> dict[str, Any]:
    """Return a model's checked config, without fetching weights. A timm name has a minimal one."""
    if ref.kind not in ("timm", "export"):
        return fetch(ref, weights=False).config
    return {"architecture": ref.timm_name.partition(".")[0], **authors_settings(ref)}


def model_identity(ref: ModelRef) -> str:
    """Hash a model's weights and config, without building it. A timm name is hashed as it is."""
    if ref.kind == "timm":
        settings = authors_settings(ref)
        return hash_of([ref.timm_name, settings] if settings else ref.timm_name)

    stored = fetch(ref, weights=True)
    if stored.weights.is_file():
        return hash_of([stored_weights_hash(stored.weights), config_hash(stored.config)])
    weight_files = sorted(
        path for path in stored.folder.iterdir() if path.suffix in (".bin", ".pth", ".safetensors")
    )
    return hash_of(
        [stored.hub_id or list(map(sha256_of, weight_files)), config_hash(stored.config)]
    )


def architecture_of(ref: ModelRef) -> tuple[str, dict[str, Any]]:
    """Return the architecture and the arguments that build a model, whatever its head."""
    import trunkhub.architectures  # noqa: F401

    config = config_of(ref)
    return config["architecture"], portable_args(config.get("model_args") or {})
