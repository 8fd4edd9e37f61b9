"""Commands that evaluate and compare models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from trunkhub_cli.arguments import DATA_HELP, Data, Device, Json, Model

if TYPE_CHECKING:
    from trunkhub import Result

app = typer.Typer()
protocols = typer.Typer(no_args_is_help=True, help="Measure a model by one of eight protocols.")
app.add_typer(protocols, name="eval")

_SPLIT_HELP = "The images to score. Tune recipes on 'val', which never reads the test split."
Split = Annotated[Literal["test", "val", "train", "all"], Option(help=_SPLIT_HELP)]
HeldOutSplit = Annotated[Literal["test", "val"], Option(help=_SPLIT_HELP)]
BatchSize = Annotated[int, Option(help="Images in a batch when computing features.")]
Skip = Annotated[bool, Option("--skip-unreadable", help="Leave out unreadable images, and say so.")]
Out = Annotated[
    Path | None,
    Option(
        metavar="FILE.json", help="Write the result here, not to the model folder or the cache."
    ),
]
Seed = Annotated[int, Option(help="The seed of all random draws.")]
_CUTOFFS = [1, 5, 10]


def _run(protocol: str, options: dict[str, Any]) -> None:
    """Call the function of a command's name with the command's options, and print its result."""
    import trunkhub_eval
    from trunkhub_eval.tables import format_result

    as_json = options.pop("json")
    result: Result = getattr(trunkhub_eval, protocol)(**options)
    typer.echo(result.to_json().rstrip() if as_json else format_result(result))


@protocols.command()
def classify(
    model: Model,
    data: Data,
    split: Annotated[
        Literal["test", "val", "train", "all"] | None,
        Option(
            help="The images to score.  [default: test; all for ImageNet folders without splits]"
        ),
    ] = None,
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """The model's own head: top-1, top-5, per class, calibration."""
    _run("classify", locals())


@protocols.command()
def linear(
    model: Model,
    data: Data,
    solver: Annotated[
        Literal["lbfgs", "sgd"],
        Option(help="'lbfgs' fits cached features; 'sgd' is SupDCL's augmented ImageNet protocol."),
    ] = "lbfgs",
    epochs: Annotated[int | None, Option(help="SGD's epochs.  [default: 100]")] = None,
    lr: Annotated[float | None, Option(help="SGD's learning rate.  [default: 0.01]")] = None,
    seed: Seed = 0,
    nproc: Annotated[int, Option(help="SGD's processes, one for each GPU.")] = 1,
    split: HeldOutSplit = "test",
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """A linear probe on frozen features, in domain."""
    _run("linear", locals())


@protocols.command()
def transfer(
    model: Model,
    data: Annotated[str | None, Option("--data", metavar="DATA", help=DATA_HELP)] = None,
    suite: Annotated[
        bool, Option("--suite", help="Run SupDCL's ten sets: by name, or from the folder DATA.")
    ] = False,
    full_crop: Annotated[
        bool, Option("--full-crop", help="Keep the whole shorter side, as published figures do.")
    ] = False,
    split: HeldOutSplit = "test",
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Logistic regression over 45 penalties, out of domain."""
    _run("transfer", locals())


@protocols.command()
def knn(
    model: Model,
    data: Data,
    k: Annotated[int, Option("--k", "-k", help="Neighbours that vote.")] = 20,
    split: HeldOutSplit = "test",
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """A vote of the nearest training images."""
    _run("knn", locals())


@protocols.command()
def retrieval(
    model: Model,
    data: Data,
    k: Annotated[
        list[int], Option("--k", "-k", help="A cut-off for recall; repeatable.")
    ] = _CUTOFFS,
    gallery: Annotated[
        Literal["train", "self"], Option(help="Search the training images, or the other queries.")
    ] = "train",
    split: Split = "test",
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Image search: recall at k and mean average precision."""
    _run("retrieval", locals())


@protocols.command()
def fewshot(
    model: Model,
    data: Data,
    method: Annotated[
        Literal["protonet", "matchingnet", "simpleshot", "finetune", "finetune-frozen"],
        Option(help="How to learn from the examples. 'finetune' needs an eager model."),
    ] = "protonet",
    ways: Annotated[int, Option(help="Classes in an episode.")] = 5,
    shots: Annotated[int, Option(help="Examples of each class.")] = 1,
    queries: Annotated[int, Option(help="Images to classify, of each class.")] = 15,
    episodes: Annotated[int, Option(help="Episodes to average.")] = 2000,
    seed: Seed = 0,
    base: Annotated[
        str | None,
        Option(metavar="DATA", help="The base classes, whose mean SimpleShot subtracts."),
    ] = None,
    inductive: Annotated[
        bool, Option("--inductive", help="Keep 'finetune' from adapting to the queries.")
    ] = False,
    split: Split = "test",
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """N-way K-shot episodes."""
    _run("fewshot", locals())


@protocols.command()
def openset(
    model: Model,
    data: Data,
    scoring: Annotated[
        Literal["max_softmax", "max_logit", "max_sigmoid", "reciprocal"] | None,
        Option(help="How to score an image as known.  [default: the model's own rule]"),
    ] = None,
    tpr: Annotated[
        float, Option(help="The share of known images that the threshold accepts.")
    ] = 0.95,
    split: Split = "test",
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Rejecting unknown classes: AUROC, OSCR and a threshold."""
    _run("openset", locals())


@protocols.command()
def geometry(
    model: Model,
    data: Data,
    split: Split = "test",
    device: Device = "auto",
    batch_size: BatchSize = 64,
    skip_unreadable: Skip = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Neural collapse, spectrum and intrinsic dimension."""
    _run("geometry", locals())


@app.command()
def report(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULT_OR_MODEL...",
            help="Result files, folders of them, or models. The first model is the baseline.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    data: Annotated[
        str | None,
        Option(
            "--data", metavar="DATA", help="First run linear and geometry on it for each model."
        ),
    ] = None,
    images: Annotated[bool, Option(help="Show images of the data in galleries.")] = True,
    device: Device = "auto",
) -> None:
    """Set models side by side in one HTML page."""
    import trunkhub_eval

    typer.echo(trunkhub_eval.report(sources, out, data=data, images=images, device=device))
