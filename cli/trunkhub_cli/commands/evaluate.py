"""Commands that evaluate and compare models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

import typer
from typer import Option

import trunkhub_eval
from trunkhub_cli.arguments import DATA_HELP, Data, Device, Json, Model, echo, with_options
from trunkhub_eval.options import EvalOptions

if TYPE_CHECKING:
    from trunkhub import Result

app = typer.Typer()
protocols = typer.Typer(no_args_is_help=True, help="Measure a model by one of eight protocols.")
app.add_typer(protocols, name="eval")

Seed = Annotated[int, Option(help="The seed of all sampling.")]
_CUTOFFS = [1, 5, 10]


def _print(result: "Result", as_json: bool) -> None:
    echo(result.to_json().rstrip() if as_json else str(result))


@protocols.command()
@with_options(EvalOptions)
def classify(model: Model, data: Data, json: Json = False, **options: Unpack[EvalOptions]) -> None:
    """The model's classifier: top-1, top-5, per class, calibration."""
    _print(trunkhub_eval.classify(model, data, **options), json)


@protocols.command()
@with_options(EvalOptions)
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
    json: Json = False,
    **options: Unpack[EvalOptions],
) -> None:
    """A linear probe on frozen features, in domain."""
    _print(
        trunkhub_eval.linear(
            model, data, solver=solver, epochs=epochs, lr=lr, seed=seed, nproc=nproc, **options
        ),
        json,
    )


@protocols.command()
@with_options(EvalOptions)
def transfer(
    model: Model,
    data: Annotated[str | None, Option("--data", metavar="DATA", help=DATA_HELP)] = None,
    suite: Annotated[
        bool, Option("--suite", help="Run SupDCL's ten sets: by name, or from the folder DATA.")
    ] = False,
    full_crop: Annotated[
        bool, Option("--full-crop", help="Keep the whole shorter side, as published results do.")
    ] = False,
    json: Json = False,
    **options: Unpack[EvalOptions],
) -> None:
    """Logistic regression over 45 penalties, out of domain."""
    _print(trunkhub_eval.transfer(model, data, suite=suite, full_crop=full_crop, **options), json)


@protocols.command()
@with_options(EvalOptions)
def knn(
    model: Model,
    data: Data,
    k: Annotated[int, Option("--k", "-k", help="Neighbours that vote.")] = 20,
    json: Json = False,
    **options: Unpack[EvalOptions],
) -> None:
    """A vote of the nearest training images."""
    _print(trunkhub_eval.knn(model, data, k=k, **options), json)


@protocols.command()
@with_options(EvalOptions)
def retrieval(
    model: Model,
    data: Data,
    k: Annotated[
        list[int], Option("--k", "-k", help="A cut-off for recall; repeatable.")
    ] = _CUTOFFS,
    gallery: Annotated[
        Literal["train", "self"], Option(help="Search the training images, or the other queries.")
    ] = "train",
    json: Json = False,
    **options: Unpack[EvalOptions],
) -> None:
    """Image search: recall at k and mean average precision."""
    _print(trunkhub_eval.retrieval(model, data, k=k, gallery=gallery, **options), json)


@protocols.command()
@with_options(EvalOptions)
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
    json: Json = False,
    **options: Unpack[EvalOptions],
) -> None:
    """N-way K-shot episodes."""
    _print(
        trunkhub_eval.fewshot(
            model,
            data,
            method=method,
            ways=ways,
            shots=shots,
            queries=queries,
            episodes=episodes,
            seed=seed,
            base=base,
            inductive=inductive,
            **options,
        ),
        json,
    )


@protocols.command()
@with_options(EvalOptions)
def openset(
    model: Model,
    data: Data,
    scoring: Annotated[
        Literal["max_softmax", "max_logit", "max_sigmoid", "reciprocal", "cosine"] | None,
        Option(help="How to score an image as known.  [default: the model's own rule]"),
    ] = None,
    tpr: Annotated[
        float | None,
        Option(
            help="The fraction of known images that the threshold accepts.  "
            "[default: the model's own threshold, else 0.95]"
        ),
    ] = None,
    known: Annotated[
        str | None,
        Option(
            metavar="CLASSES",
            help="Score by similarity to these classes, such as cat,dog or 0::2, not by a head.",
        ),
    ] = None,
    json: Json = False,
    **options: Unpack[EvalOptions],
) -> None:
    """Rejecting unknown classes: AUROC, OSCR and a threshold."""
    _print(
        trunkhub_eval.openset(model, data, scoring=scoring, tpr=tpr, known=known, **options), json
    )


@protocols.command()
@with_options(EvalOptions)
def geometry(model: Model, data: Data, json: Json = False, **options: Unpack[EvalOptions]) -> None:
    """Neural collapse, spectrum and intrinsic dimension."""
    _print(trunkhub_eval.geometry(model, data, **options), json)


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
    echo(trunkhub_eval.report(sources, out, data=data, images=images, device=device))


@app.command()
@with_options(EvalOptions)
def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The model in use.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The one that would replace it.")],
    data: Data,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if the new model is worse beyond noise.")
    ] = False,
    json: Json = False,
    **options: Unpack[EvalOptions],
) -> None:
    """List the classes that got worse and the images whose answer changed."""
    comparison = trunkhub_eval.compare(old, new, data, **options)
    echo(comparison.model_dump_json() if json else comparison)
    if strict and comparison.regression:
        raise typer.Exit(1)
