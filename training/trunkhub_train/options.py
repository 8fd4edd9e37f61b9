"""The options of `fit` and `plan_run`."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from trunkhub.files import PathLike
from trunkhub.hardware import Device
from trunkhub.keywords import Keyword
from trunkhub.sizes import CropMode, SizeLike

Favour = Literal["both", "known", "new"]
DEFAULT_INIT = "facebook/dinov2-small"


class FitOptions(TypedDict, total=False):
    """The keyword arguments of `fit`."""

    init: Annotated[
        PathLike | Sequence[PathLike] | None,
        Keyword(None, metavar="MODEL", cli_type=list[str] | None),
    ]
    """A model to start from, or several to compare; by default `facebook/dinov2-small`."""
    time: Annotated[float, Keyword(30.0, metavar="MINUTES")]
    """The budget in minutes, to which fine-tuning is sized. 0 skips fine-tuning."""
    favour: Annotated[Favour, Keyword("both")]
    """Which classes matter: the `known` ones in the data, or `new` ones that come later. `both`
    takes a gain on known classes only at no cost to new ones."""
    image_size: Annotated[SizeLike | None, Keyword(None, metavar="N|HxW", cli_type=str | None)]
    """The input's side, or its height and width; by default the model's own, or less to fine-tune
    in time."""
    crop_mode: Annotated[CropMode | None, Keyword(None)]
    """How an image is fitted; by default as the model does, or `squash` if that would drop over
    half of it."""
    skip_faulty: Annotated[bool, Keyword(False)]
    """Leave out unreadable images, those with two labels, and training copies of test images."""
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
