"""From transformers' `preprocessor_config.json` to timm's preprocessing."""

import math
from collections.abc import Mapping
from typing import Any

from trunkhub.data.preprocessing import Preprocessing

RESAMPLING = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""The filters, in the order of Pillow's numbers."""

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_INCEPTION = {"image_mean": (0.5, 0.5, 0.5), "image_std": (0.5, 0.5, 0.5)}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}


def to_preprocessing(config: Mapping[str, Any], processor: Mapping[str, Any]) -> Preprocessing:
    """Lay the processor's settings over its family's defaults."""
    defaults = _default_settings(config["model_type"], config.get("image_size", 224))
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    if kind.startswith("ViT"):
        defaults = _default_settings("vit", 224)
    settings = defaults | {key: value for key, value in processor.items() if value is not None}
    if "max_num_patches" in settings:
        # NaFlex limits the number of patches. A batch has one shape, so take the largest square.
        settings["size"] = math.isqrt(settings["max_num_patches"]) * config["patch_size"]
    return _from_settings(settings)


def _default_settings(family: str, size: Any) -> dict[str, Any]:
    match family:
        case "vit":
            return {"size": size, "resample": 2, **_INCEPTION}
        case "siglip":
            return {"size": size, "resample": 3, **_INCEPTION}
        case "siglip2":
            return {"max_num_patches": 256, "resample": 2, **_INCEPTION}
        case "dinov3_vit" | "dinov3_convnext":
            return {"size": 224, "resample": 2, **_IMAGENET}
        case "resnet" | "convnext":
            return {"size": 224, "crop_pct": 0.875, "resample": 3, **_IMAGENET}
        case "clip":
            return _cropped(size, size) | _OPENAI
        case _:  # DINOv2
            return _cropped(256, 224) | _IMAGENET


def _cropped(shortest_edge: int, crop: int) -> dict[str, Any]:
    size = {"shortest_edge": shortest_edge}
    return {"size": size, "do_center_crop": True, "crop_size": crop, "resample": 3}


def _from_settings(settings: Mapping[str, Any]) -> Preprocessing:
    size = settings["size"]
    shortest = size.get("shortest_edge") if isinstance(size, dict) else None
    crop_pct = 1.0
    crop_mode = "squash"
    if "crop_pct" in settings:  # ConvNeXt's processor, which squashes from 384 px on
        sides = _sides(shortest or size)
        if sides[0] < 384:
            crop_pct = settings["crop_pct"]
            crop_mode = "center"
    elif settings.get("do_center_crop"):
        sides = _sides(settings["crop_size"])
        resized = shortest or _sides(size)[0]
        crop_pct = sides[0] / resized
        # timm resizes to floor(side / crop_pct), which a rounding error can leave a pixel short.
        if math.floor(sides[0] / crop_pct) < resized:
            crop_pct = math.nextafter(crop_pct, 0)
        crop_mode = "center" if shortest or isinstance(size, int) else "squash"
    else:
        sides = _sides(shortest or size)
        crop_mode = "center" if shortest else "squash"

    # Our pixels run from 0 to 1, so any other rescaling is folded into the mean and the deviation.
    scale = 255
    if settings.get("do_rescale", True):
        scale = 255 * settings.get("rescale_factor", 1 / 255)
    mean = settings["image_mean"]
    std = settings["image_std"]
    if not settings.get("do_normalize", True):
        mean = (0, 0, 0)
        std = (1, 1, 1)
    return Preprocessing.model_validate(
        {
            "input_size": (3, *sides),
            "interpolation": RESAMPLING[settings["resample"]],
            "crop_pct": crop_pct,
            "crop_mode": crop_mode,
            "mean": [value / scale for value in mean],
            "std": [value / scale for value in std],
        }
    )


def _sides(size: Any) -> tuple[int, int]:
    return (size["height"], size["width"]) if isinstance(size, dict) else (size, size)
