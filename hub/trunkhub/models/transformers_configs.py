"""From transformers' `config.json` and `preprocessor_config.json` to timm's config."""

import math
from collections.abc import Mapping
from typing import Any

from trunkhub.data.preprocessing import Preprocessing
from trunkhub.errors import InputError

FAMILIES = ("dinov2", "dinov2_with_registers", "vit", "resnet")

_VIT_SIZES = {384: "small", 768: "base", 1024: "large"}
_RESNETS = {
    ("basic", (3, 4, 6, 3)): "resnet34",
    ("bottleneck", (3, 4, 23, 3)): "resnet101",
    ("bottleneck", (3, 8, 36, 3)): "resnet152",
}
_RESAMPLING = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # Pillow's numbers
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_HALVES = {"image_mean": (0.5, 0.5, 0.5), "image_std": (0.5, 0.5, 0.5)}
_DINOV2 = {"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": 224, "resample": 3}


def to_timm_config(config: Mapping[str, Any], processor: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config of the stock timm model that computes the same features."""
    _require(config, num_channels=3)
    preprocessing = _preprocessing(config, processor)
    if config["model_type"] == "resnet":
        architecture, model_args = _resnet(config)
        layers: dict[str, Any] = {"first_conv": "conv1", "classifier": "fc"}
        width = config["hidden_sizes"][-1]
    else:
        architecture, model_args = _vit(config)
        model_args["img_size"] = list(preprocessing.input_size[1:])
        layers = {"first_conv": "patch_embed.proj", "classifier": "head", "fixed_input_size": True}
        width = config["hidden_size"]
    labels = _labels(config)
    return {
        "architecture": architecture,
        "num_classes": len(labels),
        "num_features": width,
        "model_args": model_args,
        "pretrained_cfg": {
            **preprocessing.model_dump(mode="json"),
            **layers,
            "num_classes": len(labels),
        },
    } | ({"label_names": labels} if labels else {})


def _require(config: Mapping[str, Any], **expected: Any) -> None:
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise InputError(f"timm has no counterpart of its {key}={config[key]!r}")


def _labels(config: Mapping[str, Any]) -> list[str]:
    """DINOv2's classifier reads the patch tokens too, so timm has no place for it."""
    classifies = any("ForImageClassification" in name for name in config.get("architectures") or ())
    if not classifies or config["model_type"].startswith("dinov2"):
        return []
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers omits these
    return [str(names[key]) for key in sorted(names, key=int)]


def _resnet(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    _require(config, embedding_size=64, hidden_act="relu")
    _require(config, downsample_in_first_stage=False, downsample_in_bottleneck=False)
    block = config.get("layer_type", "bottleneck")
    usual, expansion = ("resnet50", 4) if block == "bottleneck" else ("resnet18", 1)
    channels = [width // expansion for width in config["hidden_sizes"]]
    architecture = _RESNETS.get((block, tuple(config["depths"])), usual)
    return architecture, {"layers": config["depths"], "channels": channels}


def _vit(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    _require(config, hidden_act="gelu")
    width = config["hidden_size"]
    size = _VIT_SIZES.get(width, "base")
    model_args = {
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "patch_size": config["patch_size"],
        "qkv_bias": config.get("qkv_bias", True),
    }
    if config["model_type"] == "vit":
        architecture = f"vit_{size}_patch{32 if config['patch_size'] == 32 else 16}_224"
        hidden = config["intermediate_size"]
    else:
        hidden = int(width * config.get("mlp_ratio", 4))
        if config.get("use_swiglu_ffn"):  # which timm's giant has, with both halves in one layer
            size = "giant"
            hidden = 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
        architecture = f"vit_{size}_patch14_dinov2"
        if config["model_type"] == "dinov2_with_registers":
            architecture = f"vit_{size}_patch14_reg4_dinov2"
            model_args["reg_tokens"] = config.get("num_register_tokens", 4)
    # timm rounds width * mlp_ratio down.
    model_args["mlp_ratio"] = (hidden + 0.5 * bool(hidden % width)) / width
    return architecture, model_args


def _preprocessing(config: Mapping[str, Any], processor: Mapping[str, Any]) -> Preprocessing:
    """Lay the processor's settings over its family's defaults."""
    usual: dict[str, Any] = {
        "vit": {"size": config.get("image_size", 224), "resample": 2, **_HALVES},
        "resnet": {"size": 224, "crop_pct": 0.875, "resample": 3, **_IMAGENET},
    }.get(config["model_type"], _DINOV2 | _IMAGENET)
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    if kind.startswith("ViT"):
        usual = {"size": 224, "resample": 2, **_HALVES}
    settings = usual | {key: value for key, value in processor.items() if value is not None}
    size = settings["size"]
    shortest = size.get("shortest_edge") if isinstance(size, dict) else None
    crop_pct, crop_mode = 1.0, "squash"
    if "crop_pct" in settings:  # ConvNeXt's processor, which squashes from 384 px on
        sides = _sides(shortest or size)
        if sides[0] < 384:
            crop_pct, crop_mode = settings["crop_pct"], "center"
    elif settings.get("do_center_crop"):
        sides = _sides(settings["crop_size"])
        resized = shortest or _sides(size)[0]
        crop_pct = sides[0] / resized
        if math.floor(sides[0] / crop_pct) < resized:
            crop_pct = math.nextafter(crop_pct, 0)
        crop_mode = "center" if shortest or isinstance(size, int) else "squash"
    else:
        sides = _sides(shortest or size)
        crop_mode = "center" if shortest else "squash"
    scale = (
        255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
    )
    mean, std = settings["image_mean"], settings["image_std"]
    if not settings.get("do_normalize", True):
        mean, std = (0, 0, 0), (1, 1, 1)
    return Preprocessing.model_validate(
        {
            "input_size": (3, *sides),
            "interpolation": _RESAMPLING[settings["resample"]],
            "crop_pct": crop_pct,
            "crop_mode": crop_mode,
            "mean": [value / scale for value in mean],
            "std": [value / scale for value in std],
        }
    )


def _sides(size: Any) -> tuple[int, int]:
    return (size["height"], size["width"]) if isinstance(size, dict) else (size, size)
