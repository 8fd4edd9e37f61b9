"""The options of the protocols and of the report, and checks for them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, TypeVar, cast, get_args

from trunkhub.core.errors import InputError, as_option, suggest
from trunkhub.core.files import PathLike
from trunkhub.core.hardware import Device
from trunkhub.core.keywords import Keyword, keywords_of, with_defaults
from trunkhub.core.sizes import CropMode, SizeLike
from trunkhub.formats.scoring import Scoring
from trunkhub_export.options import Precision, Runtime

if TYPE_CHECKING:
    from trunkhub.data.dataset import Dataset
    from trunkhub.data.spec import Choice

Solver = Literal["lbfgs", "sgd"]
GalleryKind = Literal["train", "self"]
FewShotMethod = Literal["protonet", "matchingnet", "simpleshot", "finetune", "finetune-frozen"]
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


class ReportOptions(TypedDict, total=False):
    """The keyword arguments of `report`."""

    data: Annotated["PathLike | Dataset | None", Keyword(None, metavar="DATA", cli_type=str | None)]
    """If given, each model is first measured on it by `linear` and `geometry`."""
    images: Annotated[bool, Keyword(True)]
    """Show images and file names of the data."""
    device: Annotated[Device, Keyword("auto")]
    """Where to compute; `auto` prefers a GPU."""


class LinearOptions(EvalOptions, total=False):
    """The keyword arguments of `linear`."""

    solver: Annotated[Solver, Keyword("lbfgs")]
    """`lbfgs` solves a logistic regression on cached features, choosing among 11 penalties on
    validation images. `sgd` is SupDCL's ImageNet protocol on augmented images, which holds no
    features and resumes."""
    epochs: Annotated[int | None, Keyword(None)]
    """The epochs of `sgd`; by default 100."""
    lr: Annotated[float | None, Keyword(None)]
    """The learning rate of `sgd`; by default 0.01."""
    seed: Annotated[int, Keyword(0)]
    """For `sgd`: decides the order and the crops."""
    nproc: Annotated[int, Keyword(1)]
    """For `sgd`: processes, one for each GPU."""


class TransferOptions(EvalOptions, total=False):
    """The keyword arguments of `transfer`."""

    suite: Annotated[bool, Keyword(False)]
    """Run the paper's ten sets. Finished ones are not repeated, and the average is null while any
    is missing."""
    full_crop: Annotated[bool, Keyword(False)]
    """Keep an image's whole shorter side, as published transfer results do."""


class KnnOptions(EvalOptions, total=False):
    """The keyword arguments of `knn`."""

    k: Annotated[int, Keyword(20, "--k -k")]
    """Neighbours that vote."""


class RetrievalOptions(EvalOptions, total=False):
    """The keyword arguments of `retrieval`."""

    k: Annotated[Sequence[int], Keyword((1, 5, 10), "--k -k", cli_type=list[int])]
    """The cut-offs for recall: the fraction of queries with an image of their class among the first
    `k`."""
    gallery: Annotated[GalleryKind, Keyword("train")]
    """The training images, or with `self` the other scored images."""


class FewShotOptions(EvalOptions, total=False):
    """The keyword arguments of `fewshot`."""

    method: Annotated[FewShotMethod, Keyword("protonet")]
    """How to learn from the examples. `finetune` adapts the whole network, so it needs an eager
    model. The others run on cached features."""
    ways: Annotated[int, Keyword(5)]
    """Classes in an episode."""
    shots: Annotated[int, Keyword(1)]
    """Examples of each class."""
    queries: Annotated[int, Keyword(15)]
    """Images of each class to classify."""
    episodes: Annotated[int, Keyword(2000)]
    """Episodes to average."""
    seed: Annotated[int, Keyword(0)]
    """Decides the episodes."""
    base: Annotated["PathLike | Dataset | None", Keyword(None, metavar="DATA", cli_type=str | None)]
    """For `simpleshot`: the data that the model learnt from, whose mean is subtracted."""
    inductive: Annotated[bool, Keyword(False)]
    """For `finetune`: do not also lower the entropy of the queries."""


class OpenSetOptions(EvalOptions, total=False):
    """The keyword arguments of `openset`."""

    scoring: Annotated[Scoring | None, Keyword(None)]
    """How to score an image as known; by default the model's own rule."""
    tpr: Annotated[float | None, Keyword(None)]
    """The fraction of known validation images that the threshold is set to accept. By default the
    model's own threshold is used, and else 0.95."""
    known: Annotated["Choice | None", Keyword(None, metavar="CLASSES", cli_type=str | None)]
    """The known classes, such as `cat,dog` or `0::2`. For a model without a head they default to
    those with training images or, if all have some, to every other class."""


Protocol = TypeVar("Protocol", bound=EvalOptions)


def split_options(declaration: type[Protocol], given: Protocol) -> tuple[Protocol, EvalOptions]:
    """Return all of a protocol's options with their defaults, and those for its `Evaluator`."""
    options = with_defaults(declaration, given)
    shared = {name: value for name, value in options.items() if name in keywords_of(EvalOptions)}
    return options, cast(EvalOptions, shared)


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
