"""From transformers' `config.json` to the stock timm model that computes the same features."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trunkhub.core.errors import InputError
from trunkhub.models.transformers_processors import to_preprocessing

Config = Mapping[str, Any]

_VIT_SIZES = {384: "small", 768: "base", 1024: "large"}
_DINOV3_SIZES = _VIT_SIZES | {1280: "huge_plus"}
_CONVNEXT_SIZES = {1024: "base", 1536: "large", 2048: "xlarge"}
_RESNETS = {
    ("basic", (3, 4, 6, 3)): "resnet34",
    ("bottleneck", (3, 4, 23, 3)): "resnet101",
    ("bottleneck", (3, 8, 36, 3)): "resnet152",
}
_ACTIVATIONS = {"gelu": "gelu", "quick_gelu": "quick_gelu", "gelu_pytorch_tanh": "gelu_tanh"}

# A config of an image and a text encoder leaves out whatever has its default value.
_BASE_VIT = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}
_SIGLIP = _BASE_VIT | {"patch_size": 16, "hidden_act": "gelu_pytorch_tanh"}
_VISION_DEFAULTS = {
    "clip": _BASE_VIT | {"patch_size": 32, "hidden_act": "quick_gelu", "projection_dim": 512},
    "siglip": _SIGLIP,
    "siglip2": _SIGLIP | {"num_patches": 256},
}

_VIT_LAYERS = {"first_conv": "patch_embed.proj", "classifier": "head", "fixed_input_size": True}


class _Network(NamedTuple):
    architecture: str
    model_args: dict[str, Any]
    layers: Mapping[str, Any]
    """What timm's `pretrained_cfg` says about the architecture."""


def family_of(config: Config) -> str:
    """Return the key in `FAMILIES`, which an image encoder shares with the pair that it is from."""
    return str(config["model_type"]).removesuffix("_vision_model")


def to_timm_config(source: Config, processor: Config) -> dict[str, Any]:
    """Return timm's config for a `config.json` and a `preprocessor_config.json`."""
    config = _image_encoder(source)
    _require(config, num_channels=3)
    preprocessing = to_preprocessing(config, processor)
    architecture, model_args, layers = FAMILIES[config["model_type"]](config)
    if layers.get("fixed_input_size"):
        model_args["img_size"] = list(preprocessing.input_size[1:])

    labels = _labels(config)
    projection = _projection_width(config)
    num_classes = projection or len(labels)
    widths = config.get("hidden_sizes") or [config["hidden_size"]]
    result = {
        "architecture": architecture,
        "num_classes": num_classes,
        "num_features": widths[-1],
        "model_args": model_args,
        "pretrained_cfg": {
            **preprocessing.model_dump(mode="json"),
            **layers,
            "num_classes": num_classes,
        },
    }
    if labels:
        result["label_names"] = labels
    if projection:
        result["projection"] = True
    return result


def _image_encoder(source: Config) -> dict[str, Any]:
    """Return the settings of the image encoder alone, with its family as `model_type`."""
    family = family_of(source)
    config = dict(_VISION_DEFAULTS.get(family, {}))
    if source["model_type"] in _VISION_DEFAULTS:
        config |= source.get("vision_config") or {}
        config |= source.get("vision_config_dict") or {}  # an older name, which wins
        config["projection_dim"] = source.get("projection_dim", 512)
        config["architectures"] = source.get("architectures") or ["CLIPModel"]
    else:
        config |= source
    return config | {"model_type": family}


def _require(config: Config, **expected: Any) -> None:
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise InputError(f"timm has no counterpart of its {key}={config[key]!r}")


def _labels(config: Config) -> list[str]:
    """Return the class names of a ViT, ResNet or ConvNeXt classifier, or none.

    The other families' classifiers read the patch tokens, so timm has no place for them.
    """
    classifies = any("ForImageClassification" in name for name in config.get("architectures") or ())
    if not classifies or config["model_type"] not in ("vit", "resnet", "convnext"):
        return []
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers omits these
    return [str(names[key]) for key in sorted(names, key=int)]


def _projection_width(config: Config) -> int:
    architectures = set(config.get("architectures") or ())
    projects = architectures & {"CLIPModel", "CLIPVisionModelWithProjection"}
    return config["projection_dim"] if config["model_type"] == "clip" and projects else 0


def _resnet(config: Config) -> _Network:
    _require(config, embedding_size=64, hidden_act="relu")
    _require(config, downsample_in_first_stage=False, downsample_in_bottleneck=False)
    block = config.get("layer_type", "bottleneck")
    default = "resnet50" if block == "bottleneck" else "resnet18"
    expansion = 4 if block == "bottleneck" else 1
    channels = [width // expansion for width in config["hidden_sizes"]]
    architecture = _RESNETS.get((block, tuple(config["depths"])), default)
    model_args = {"layers": config["depths"], "channels": channels}
    return _Network(architecture, model_args, {"first_conv": "conv1", "classifier": "fc"})


def _convnext(config: Config) -> _Network:
    _require(config, hidden_act="gelu", num_stages=4)
    depths = config["depths"]
    widths = config["hidden_sizes"]
    size = _CONVNEXT_SIZES.get(widths[-1], "small" if depths[2] > 9 else "tiny")
    model_args = {"depths": depths, "dims": widths, "patch_size": config.get("patch_size", 4)}
    if config["model_type"] == "convnext" and config.get("layer_scale_init_value") == 0:
        model_args["ls_init_value"] = None
    return _Network(
        f"convnext_{size}", model_args, {"first_conv": "stem.0", "classifier": "head.fc"}
    )


def _transformer_args(config: Config, mlp_width: int) -> dict[str, Any]:
    width = config["hidden_size"]
    # timm rounds `width * mlp_ratio` down, so half a unit keeps an inexact ratio from losing one.
    margin = 0.5 if mlp_width % width else 0.0
    return {
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "patch_size": config["patch_size"],
        "mlp_ratio": (mlp_width + margin) / width,
    }


def _vit(config: Config) -> _Network:
    _require(config, hidden_act="gelu")
    size = _VIT_SIZES.get(config["hidden_size"], "base")
    patch = 32 if config["patch_size"] == 32 else 16
    model_args = _transformer_args(config, config["intermediate_size"])
    model_args["qkv_bias"] = config.get("qkv_bias", True)
    return _Network(f"vit_{size}_patch{patch}_224", model_args, _VIT_LAYERS)


def _dinov2(config: Config) -> _Network:
    _require(config, hidden_act="gelu")
    size = _VIT_SIZES.get(config["hidden_size"], "base")
    mlp_width = int(config["hidden_size"] * config.get("mlp_ratio", 4))
    if config.get("use_swiglu_ffn"):  # which timm's giant has, with both halves in one layer
        size = "giant"
        mlp_width = 2 * ((int(mlp_width * 2 / 3) + 7) // 8 * 8)
    model_args = _transformer_args(config, mlp_width)
    model_args["qkv_bias"] = config.get("qkv_bias", True)
    if config["model_type"] == "dinov2":
        return _Network(f"vit_{size}_patch14_dinov2", model_args, _VIT_LAYERS)
    model_args["reg_tokens"] = config.get("num_register_tokens", 4)
    return _Network(f"vit_{size}_patch14_reg4_dinov2", model_args, _VIT_LAYERS)


def _dinov3_vit(config: Config) -> _Network:
    is_gated = config.get("use_gated_mlp", False)
    has_bias = config.get("query_bias", True)
    _require(config, hidden_act="silu" if is_gated else "gelu")
    _require(config, value_bias=has_bias, key_bias=False, proj_bias=True, mlp_bias=True)
    model_args = _transformer_args(config, config["intermediate_size"]) | {
        "qkv_bias": has_bias,
        "num_reg_tokens": config.get("num_register_tokens", 0),
        "rope_temperature": config.get("rope_theta", 100.0),
        "swiglu_mlp": is_gated,
        "swiglu_align_to": 1,  # any but 0 keeps the gate in a layer of its own
        "global_pool": "token",
    }
    size = _DINOV3_SIZES.get(config["hidden_size"], "base")
    return _Network(f"vit_{size}_patch16_dinov3_qkvb", model_args, _VIT_LAYERS)


def _image_text_args(config: Config) -> dict[str, Any]:
    _require(config, vision_use_head=True)
    if config["hidden_act"] not in _ACTIVATIONS:
        raise InputError(f"timm has no counterpart of its hidden_act={config['hidden_act']!r}")
    model_args = _transformer_args(config, config["intermediate_size"])
    return model_args | {"act_layer": _ACTIVATIONS[config["hidden_act"]]}


def _clip(config: Config) -> _Network:
    size = {14: "large_patch14", 32: "base_patch32"}.get(config["patch_size"], "base_patch16")
    return _Network(f"vit_{size}_clip_224", _image_text_args(config), _VIT_LAYERS)


def _siglip(config: Config) -> _Network:
    return _Network("vit_base_patch16_siglip_224", _image_text_args(config), _VIT_LAYERS)


def _siglip_naflex(config: Config) -> _Network:
    side = math.isqrt(config["num_patches"])
    model_args = _image_text_args(config) | {"pos_embed_grid_size": [side, side]}
    layers = {"first_conv": "embeds.proj", "classifier": "head"}
    return _Network("naflexvit_base_patch16_siglip", model_args, layers)


FAMILIES: dict[str, Callable[[Config], _Network]] = {
    "dinov2": _dinov2,
    "dinov2_with_registers": _dinov2,
    "dinov3_vit": _dinov3_vit,
    "dinov3_convnext": _convnext,
    "clip": _clip,
    "siglip": _siglip,  # also SigLIP 2 at a fixed size
    "siglip2": _siglip_naflex,
    "vit": _vit,
    "convnext": _convnext,
    "resnet": _resnet,
}
