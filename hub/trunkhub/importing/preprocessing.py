"""The preprocessing of an imported checkpoint, which its tensors do not show."""

from collections.abc import Sequence

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from trunkhub.core.console import log
from trunkhub.core.errors import InputError, as_option
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.importing.matching import METHODS, CheckpointLayout

_LARGEST_UNCROPPED = 96
_WHOLE_BICUBIC = {"interpolation": "bicubic", "crop_pct": 1.0}
# By a word of the architecture's name.
_FAMILIES = {
    "clip": {**_WHOLE_BICUBIC, "mean": OPENAI_CLIP_MEAN, "std": OPENAI_CLIP_STD},
    "siglip": {**_WHOLE_BICUBIC, "crop_mode": "squash", "mean": (0.5,) * 3, "std": (0.5,) * 3},
    "dinov3": {"crop_pct": 1.0, "crop_mode": "squash"},
}


def choose_preprocessing(
    stock: Preprocessing,
    arch: str,
    method: str | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Preprocessing:
    """Follow the user's numbers, then the method, the tag of `arch`, and at last its family."""
    family = next((_FAMILIES[word] for word in arch.split("_") if word in _FAMILIES), {})
    if method:
        default = _baseline_preprocessing(stock, METHODS[method])
    elif "." in arch:
        default = stock
    else:
        default = _baseline_preprocessing(stock, CheckpointLayout()).model_copy(update=family)
        if mean is None and not family:
            log.info(
                "Assumed ImageNet's normalisation. For SimCLR, which has none, add %s",
                as_option("method", "simclr"),
            )
    return with_normalisation(default, mean, std)


def _baseline_preprocessing(stock: Preprocessing, method: CheckpointLayout) -> Preprocessing:
    """Return the usual ImageNet evaluation. timm's settings are those of its own weights."""
    return Preprocessing(
        input_size=stock.input_size,
        interpolation=method.interpolation,
        crop_pct=method.crop_pct if stock.input_size[1] > _LARGEST_UNCROPPED else 1.0,
        crop_mode="center",
        mean=IMAGENET_DEFAULT_MEAN if method.normalised else (0, 0, 0),
        std=IMAGENET_DEFAULT_STD if method.normalised else (1, 1, 1),
    )


def with_normalisation(
    default: Preprocessing, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Preprocessing:
    mean = default.mean if mean is None else mean
    std = default.std if std is None else std
    if len(mean) != 3 or len(std) != 3 or 0 in std or not all(0 <= v <= 1 for v in (*mean, *std)):
        raise InputError(
            f"{as_option('mean')} and {as_option('std')} each take three numbers "
            "on a scale from 0 to 1"
        )
    return Preprocessing(**default.model_dump() | {"mean": mean, "std": std})
