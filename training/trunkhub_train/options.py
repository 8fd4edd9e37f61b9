"""The options of `fit` and `plan_run`."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device
from trunkhub.core.keywords import Keyword
from trunkhub.core.sizes import CropMode, SizeLike

Favour = Literal["both", "known", "new"]
DEFAULT_INIT = "facebook/dinov2-small"
GPU_INIT = "facebook/dinov2-base"
GPU_IMAGE_SIZE = 336


_CLASS_NAMES = Keyword(None, metavar="CLASS", cli_type=list[str] | None)


class CalibrateOptions(TypedDict, total=False):
    """The keyword arguments of `calibrate`."""

    precision: Annotated[float | None, Keyword(None, metavar="SHARE")]
    """Answer only where this share of the answers is right, and mark the rest as unsure."""
    confidence: Annotated[float, Keyword(0.95, metavar="SHARE")]
    """How sure that promise must be."""
    miss_cost: Annotated[float | None, Keyword(None, metavar="N")]
    """Raise alarms at the least cost, where a missed defect costs this many false alarms."""
    recall: Annotated[float | None, Keyword(None, metavar="SHARE")]
    """Raise alarms so that this share of the defects is found."""
    find: Annotated[str | Sequence[str] | None, _CLASS_NAMES]
    """A class that counts as a defect. Repeat the option, or in Python give a list, for several."""
    normal: Annotated[str | Sequence[str] | None, _CLASS_NAMES]
    """A class that is no defect, in place of `find`. All others then are."""
    reset: Annotated[bool, Keyword(False)]
    """Remove the rule."""


class FitOptions(TypedDict, total=False):
    """The keyword arguments of `fit`."""

    init: Annotated[
        PathLike | Sequence[PathLike] | None,
        Keyword(None, metavar="MODEL", cli_type=list[str] | None),
    ]
    """A model to start from, or several to compare; by default `facebook/dinov2-small`, or with a
    GPU `facebook/dinov2-base`."""
    time: Annotated[float, Keyword(30.0, metavar="MINUTES")]
    """The budget in minutes, to which fine-tuning is sized. 0 skips fine-tuning."""
    favour: Annotated[Favour, Keyword("both")]
    """Which classes matter: the `known` ones in the data, or `new` ones that come later. `both`
    takes a gain on known classes only at no cost to new ones."""
    image_size: Annotated[SizeLike | None, Keyword(None, metavar="N|HxW", cli_type=str | None)]
    """The input's side, or its height and width; by default the model's own."""
    crop_mode: Annotated[CropMode | None, Keyword(None)]
    """How an image is fitted; by default `squash`, which keeps all of it. If there is time,
    validation also tries a crop."""
    seed: Annotated[int, Keyword(0, metavar="N")]
    """Seeds the validation folds and the training. `::split_seed=` seeds the test split."""
    skip_faulty: Annotated[bool, Keyword(False)]
    """Leave out unreadable images, and those with two labels or a misspelt one."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""


class PlanOptions(TypedDict, total=False):
    """The keyword arguments of `plan_run`."""

    images: Annotated[int | None, Keyword(None, metavar="N")]
    """For a dry run without data: the training images; by default those of the data set that a
    bundled recipe is named after."""
    classes: Annotated[int | None, Keyword(None, metavar="N")]
    """For a dry run without data: the number of classes, with the same default."""
    gpu_memory: Annotated[float | None, Keyword(None, metavar="GIB")]
    """For a dry run that counts: the memory of one GPU; by default 40."""
    tflops: Annotated[float | None, Keyword(None, metavar="N")]
    """For a dry run that counts: the TFLOP/s that one GPU sustains; by default 50."""
