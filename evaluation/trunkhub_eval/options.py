"""The options that every protocol takes, and checks for the protocols' own."""

from typing import Annotated, Any, Literal, TypedDict, get_args

from trunkhub.core.errors import InputError, as_option, suggest
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device
from trunkhub.core.keywords import Keyword
from trunkhub.core.sizes import CropMode, SizeLike
from trunkhub_export.options import Precision, Runtime

Split = Literal["test", "val", "train", "all"]
HeldOutSplit = Literal["test", "val"]


class EvalOptions(TypedDict, total=False):
    """The keyword arguments that every protocol takes."""

    split: Annotated[Split | None, Keyword(None)]
    """The images to score; by default `test`. Tune on `val`, which never reads the test split.
    Only protocols that fit nothing take `train` and `all`."""
    image_size: Annotated[SizeLike | None, Keyword(None, metavar="N|HxW", cli_type=str | None)]
    """The input's side, or its height and width, in pixels; by default the model's own."""
    crop_mode: Annotated[CropMode | None, Keyword(None)]
    """How an image is fitted, if not as the model does. `squash` and `border` keep all of it."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""
    precision: Annotated[Precision | None, Keyword(None)]
    """`auto` is the fastest way that keeps a cosine of 0.999; by default the model's own."""
    runtime: Annotated[Runtime | None, Keyword(None)]
    """What computes the features; by default what suits the model and the precision."""
    batch_size: Annotated[int, Keyword(64)]
    """Images in a batch when computing features."""
    skip_unreadable: Annotated[bool, Keyword(False)]
    """Leave out unreadable images, and say so."""
    out: Annotated[PathLike | None, Keyword(None, metavar="FILE.json", cli_type=str | None)]
    """Write the result here, not to the model folder or the cache."""
    predictions: Annotated[PathLike | None, Keyword(None, metavar="FILE", cli_type=str | None)]
    """Write each image's path, class, prediction and score to this `.csv` or `.parquet` file.
    It needs a protocol that classifies the scored images."""


def check_choice(option: str, value: str, choices: Any) -> None:
    """Refuse a value outside the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise InputError(f"unknown {option} {value!r}; {suggest(str(value), get_args(choices))}")


def refuse_predictions(options: EvalOptions, protocol: str) -> None:
    if options.get("predictions") is not None:
        raise InputError(
            f"{protocol} gives no prediction for each image; "
            f"{as_option('predictions')} works with classify, linear, transfer, knn and openset"
        )


def check_at_least(least: int, **options: int) -> None:
    for option, value in options.items():
        if value < least:
            raise InputError(f"{option} must be {least} or more, not {value}")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"seed must be 0 or more, and below 2**63, not {seed}")
