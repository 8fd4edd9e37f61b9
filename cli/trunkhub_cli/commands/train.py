"""Commands that train."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

import typer

import trunkhub_train
from trunkhub.core.hardware import GPU, keep_freed_memory
from trunkhub_cli.arguments import DATA_HELP, DataArgument, Device, Json, echo, with_options
from trunkhub_train.options import CalibrateOptions, FitOptions, PlanOptions

if TYPE_CHECKING:
    from trunkhub import Result
    from trunkhub_train import DryRunEstimate

app = typer.Typer()

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Recipe options to change, such as epochs=10."),
]
Fitted = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run folder of 'fit', or its model.")
]
Nproc = Annotated[int, typer.Option(help="Processes on this machine; one for each GPU.")]

_NEXT_STEPS = """
For your own images, with each class in a folder under photos/:
  {trunkhub} fit photos --out runs/mine
  {trunkhub} predict runs/mine/model/exports/model.onnx new-photos"""


@app.command()
@with_options(FitOptions)
def fit(
    data: DataArgument,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder.")],
    json: Json = False,
    **options: Unpack[FitOptions],
) -> None:
    """Find the best model for labelled images. Repeat the command to resume."""
    keep_freed_memory()
    result = trunkhub_train.fit(data, out, **options)
    echo(result.model_dump_json() if json else f"\n{result}")


@app.command()
@with_options(CalibrateOptions)
def calibrate(model: Fitted, json: Json = False, **options: Unpack[CalibrateOptions]) -> None:
    """Choose when a fitted model answers or raises an alarm, and store that rule with it."""
    result = trunkhub_train.calibrate(model, **options)
    echo(result.model_dump_json() if json else result)


@app.command()
def review(
    model: Fitted,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table to write.")],
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="More photos, labelled or not.")
    ] = None,
    device: Device = "auto",
) -> None:
    """List doubtful labels and photos worth labelling, in a table to edit and fit again."""
    echo(trunkhub_train.review(model, data, out=out, device=device))


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where the two runs go.")] = Path("trunkhub-demo"),
) -> None:
    """Train, export and evaluate two small models, offline."""
    models = trunkhub_train.demo(out)
    echo(f"\nTop-1 on {models[0].linear.data.sizes['test']} test images (95% interval)")
    echo(f"{'Method':<8}{'Classifier, PyTorch':<22}Linear probe, ONNX Runtime")
    for model in models:
        echo(f"{model.method:<8}{_top1(model.classify):<22}{_top1(model.linear)}")
    for model in models:
        echo(f"\n{model.method}")
        for label in ("folder", "onnx", "embeddings", "card"):
            echo(f"  {label:<12}{getattr(model, label)}")
    echo(_NEXT_STEPS.format(trunkhub=_program_name()))


@app.command()
def recipes(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A recipe to print.")] = None,
    all_options: Annotated[
        bool, typer.Option("--all", help="Print every option of NAME, with its meaning.")
    ] = False,
) -> None:
    """List the bundled recipes, or print one."""
    if name is not None:
        echo(trunkhub_train.show_recipe(name, all_options=all_options), nl=False)
    elif all_options:
        raise typer.BadParameter("--all needs a recipe's NAME, such as supdcl-tiny")
    else:
        _print_descriptions(trunkhub_train.list_recipes())


@app.command()
@with_options(PlanOptions)
def train(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A bundled name or a YAML file.")],
    overrides: Overrides = None,
    data: Annotated[str | None, typer.Option("--data", metavar="DATA", help=DATA_HELP)] = None,
    out: Annotated[str | None, typer.Option(metavar="RUN", help="The run folder.")] = None,
    nproc: Nproc = 1,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Only estimate the run: by timing a few steps, or by counting if the data or the "
            "GPU is not here.",
        ),
    ] = False,
    **assumptions: Unpack[PlanOptions],
) -> None:
    """Train a backbone. Repeat the command to resume."""
    keep_freed_memory()
    changes = overrides or ()
    has_assumptions = any(value is not None for value in assumptions.values())

    # A run that cannot be timed on this machine is estimated by counting its operations.
    if dry_run and (has_assumptions or data is None or _lacks_its_gpu(recipe, changes)):
        echo(trunkhub_train.plan_run(recipe, changes, data=data, nproc=nproc, **assumptions))
    elif has_assumptions:
        raise typer.BadParameter("--images, --classes, --gpu-memory and --tflops need --dry-run")
    elif data is None:
        raise typer.BadParameter("training needs labelled images; name them with --data")
    elif dry_run:
        estimate = trunkhub_train.train(
            recipe, changes, data=data, out=out, nproc=nproc, dry_run=True
        )
        echo(_format_estimate(estimate))
    else:
        echo(trunkhub_train.train(recipe, changes, data=data, out=out or "", nproc=nproc))


@app.command()
def study(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A bundled study or a YAML file; none lists them."),
    ] = None,
    overrides: Overrides = None,
    data: Annotated[str, typer.Option(metavar="DATA", help=DATA_HELP, show_default=False)] = "",
    out: Annotated[str, typer.Option(metavar="DIR", help="The study's folder.")] = "",
    seed: Annotated[
        list[int] | None, typer.Option(min=0, help="A seed to run; repeat for several.")
    ] = None,
    row: Annotated[list[str] | None, typer.Option(help="A row to run; repeat for several.")] = None,
    nproc: Nproc = 1,
    as_json: Json = False,
) -> None:
    """Compare recipes over seeds. Repeat the command to resume."""
    if name is None:
        _print_descriptions(trunkhub_train.list_studies())
        return
    if not (data and out):
        raise typer.BadParameter("a study needs --data DATA and --out DIR")
    keep_freed_memory()
    summary = trunkhub_train.study(
        name, overrides or (), data=data, out=out, seeds=seed, rows=row, nproc=nproc
    )
    echo(summary.model_dump_json(indent=2) if as_json else summary.to_markdown().rstrip())


def _print_descriptions(descriptions: dict[str, str]) -> None:
    for name, description in descriptions.items():
        echo(f"{name:<{max(map(len, descriptions)) + 2}}{description}")


def _top1(result: "Result") -> str:
    low, high = result.intervals["top1"]
    return f"{result.metrics['top1']:.1f} ({low:.1f} to {high:.1f})"


def _program_name() -> str:
    """Return how to call this program: `make demo` runs it from an environment not on the path."""
    import shutil
    import sys

    script = Path(sys.argv[0])
    if shutil.which("trunkhub") or script.name != "trunkhub":
        return "trunkhub"
    return shlex.quote(str(script))


def _lacks_its_gpu(recipe: str, changes: Sequence[str]) -> bool:
    import torch

    wants_gpu = trunkhub_train.load_recipe(recipe, changes).device == GPU
    return wants_gpu and not torch.cuda.is_available()


def _format_estimate(estimate: "DryRunEstimate") -> str:
    from datetime import timedelta

    memory = (
        "unknown" if estimate.peak_memory is None else f"{estimate.peak_memory / 2**30:.2f} GiB"
    )

    def speed(seconds: float) -> str:
        return f"{seconds:.3g} s a step, {estimate.batch_size / seconds:.0f} images/s"

    workers = f"workers={estimate.workers}"
    if not estimate.workers:
        workers += ", so they take turns"
    remedy = ""
    if estimate.limited_by == "loader":
        remedy = "; raise workers if cores are free, or shrink the images with 'data pack --size'"
    return (
        f"Steps:             {estimate.steps} of {estimate.batch_size} images\n"
        f"Speed:             {speed(estimate.seconds_per_step)}\n"
        f"  Model alone:     {speed(estimate.model_seconds)}\n"
        f"  Loader alone:    {speed(estimate.loader_seconds)} ({workers})\n"
        f"  Limited by:      the {estimate.limited_by}{remedy}\n"
        f"Peak memory:       {memory} for each process, on {estimate.device}\n"
        f"Expected duration: {timedelta(seconds=round(estimate.seconds))}, of which "
        f"{timedelta(seconds=round(estimate.validation_seconds))} is validation"
    )
