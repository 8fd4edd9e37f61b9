"""Commands that evaluate and compare models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

import typer
from typer import Option

import trunkhub_eval
from trunkhub_cli.arguments import DATA_HELP, Data, Json, Model, echo, with_options
from trunkhub_eval.options import (
    EvalOptions,
    FewShotOptions,
    KnnOptions,
    LinearOptions,
    OpenSetOptions,
    ReportOptions,
    RetrievalOptions,
    TransferOptions,
)

if TYPE_CHECKING:
    from trunkhub import Result

app = typer.Typer()
protocols = typer.Typer(no_args_is_help=True, help="Measure a model by one of eight protocols.")
app.add_typer(protocols, name="eval")


def _print(result: "Result", as_json: bool) -> None:
    echo(result.to_json().rstrip() if as_json else str(result))


@protocols.command()
@with_options(EvalOptions)
def classify(model: Model, data: Data, json: Json = False, **options: Unpack[EvalOptions]) -> None:
    """The model's classifier: top-1, top-5, per class, calibration."""
    _print(trunkhub_eval.classify(model, data, **options), json)


@protocols.command()
@with_options(LinearOptions)
def linear(model: Model, data: Data, json: Json = False, **options: Unpack[LinearOptions]) -> None:
    """A linear probe on frozen features, in domain."""
    _print(trunkhub_eval.linear(model, data, **options), json)


@protocols.command()
@with_options(TransferOptions)
def transfer(
    model: Model,
    data: Annotated[str | None, Option("--data", metavar="DATA", help=DATA_HELP)] = None,
    json: Json = False,
    **options: Unpack[TransferOptions],
) -> None:
    """Logistic regression over 45 penalties, out of domain."""
    _print(trunkhub_eval.transfer(model, data, **options), json)


@protocols.command()
@with_options(KnnOptions)
def knn(model: Model, data: Data, json: Json = False, **options: Unpack[KnnOptions]) -> None:
    """A vote of the nearest training images."""
    _print(trunkhub_eval.knn(model, data, **options), json)


@protocols.command()
@with_options(RetrievalOptions)
def retrieval(
    model: Model, data: Data, json: Json = False, **options: Unpack[RetrievalOptions]
) -> None:
    """Image search: recall at k and mean average precision."""
    _print(trunkhub_eval.retrieval(model, data, **options), json)


@protocols.command()
@with_options(FewShotOptions)
def fewshot(
    model: Model, data: Data, json: Json = False, **options: Unpack[FewShotOptions]
) -> None:
    """N-way K-shot episodes."""
    _print(trunkhub_eval.fewshot(model, data, **options), json)


@protocols.command()
@with_options(OpenSetOptions)
def openset(
    model: Model, data: Data, json: Json = False, **options: Unpack[OpenSetOptions]
) -> None:
    """Rejecting unknown classes: AUROC, OSCR and a threshold."""
    _print(trunkhub_eval.openset(model, data, **options), json)


@protocols.command()
@with_options(EvalOptions)
def geometry(model: Model, data: Data, json: Json = False, **options: Unpack[EvalOptions]) -> None:
    """Neural collapse, spectrum and intrinsic dimension."""
    _print(trunkhub_eval.geometry(model, data, **options), json)


@app.command()
@with_options(ReportOptions)
def report(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULT_OR_MODEL...",
            help="Result files, folders of them, or models. The first model is the baseline.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    **options: Unpack[ReportOptions],
) -> None:
    """Set models side by side in one HTML page."""
    echo(trunkhub_eval.report(sources, out, **options))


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
