"""The `augment` section of a recipe."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from trunkhub.core.options import Options, Probability

Fraction = Annotated[float, Field(gt=0, le=1)]
_POLICY = re.compile(r"rand(-((m|mmax|n)[0-9]+|inc[01]|(mstd|p)[0-9]+(\.[0-9]+)?))*")


class Augment(Options):
    """Augmentation options: a recipe's `augment` section. They are applied in the order listed."""

    same_class: Probability = 0.0
    """Chance that the views after the first show another image of its class."""
    crop: Literal["resized", "padded"] = "resized"
    """`resized`: a random box, resized. `padded`: the centre square, shifted."""
    scale: tuple[Fraction, Fraction] = (0.08, 1.0)
    """Range of a resized crop's fraction of the area."""
    ratio: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)
    """Range of a resized crop's width over its height."""
    padding: NonNegativeInt = 4
    """Largest shift of a padded crop, in pixels."""
    padding_mode: Literal["reflect", "zero"] = "reflect"
    """What a padded crop shows beyond the edge: the image mirrored, or black."""
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    """The filter for resizing; either is antialiased."""
    flip: Probability = 0.5
    """Chance of a horizontal flip."""
    randaugment: str | None = None
    """A RandAugment policy in timm's notation, such as DeiT's `rand-m9-mstd0.5-inc1`."""
    jitter: Probability = 0.0
    """Chance of changing brightness, contrast, saturation and hue, in a random order."""
    brightness: NonNegativeFloat = 0.4
    """The brightness factor lies within this of 1."""
    contrast: NonNegativeFloat = 0.4
    """The contrast factor lies within this of 1."""
    saturation: NonNegativeFloat = 0.2
    """The saturation factor lies within this of 1."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Largest turn of the hue, as a fraction of the colour circle."""
    greyscale: Probability = 0.0
    """Chance of dropping colour."""
    blur: tuple[Probability, Probability] = (0.0, 0.0)
    """Chance of a Gaussian blur, for the first and the second view."""
    blur_sigma: tuple[PositiveFloat, PositiveFloat] = (0.1, 2.0)
    """Range of the blur's standard deviation, in pixels."""
    solarize: tuple[Probability, Probability] = (0.0, 0.0)
    """Chance of inverting the levels from 128 up, for the first and the second view."""
    erase: Probability = 0.0
    """Chance of filling a random box with noise (Random Erasing)."""

    @field_validator("randaugment")
    @classmethod
    def _timm_knows_the_policy(cls, policy: str | None) -> str | None:
        if policy is not None and not _POLICY.fullmatch(policy):
            raise ValueError("write a policy such as rand-m9-mstd0.5-inc1")
        return policy

    @model_validator(mode="after")
    def _ranges_ascend(self) -> Self:
        for name in ("scale", "ratio", "blur_sigma"):
            low, high = getattr(self, name)
            if low > high:
                raise ValueError(f"{name} must be [low, high], not [{low}, {high}]")
        return self
