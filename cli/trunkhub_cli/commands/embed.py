"""Commands that run feature extractors, and examine what they run on."""

from pathlib import Path
from typing import Annotated, Unpack

import typer
from typer import Option

import trunkhub_export
from trunkhub_cli.arguments import DataArgument, Json, Model, echo, with_options
from trunkhub_export.options import EmbedOptions

app = typer.Typer()


@app.command()
@with_options(EmbedOptions)
def embed(
    model: Model,
    data: DataArgument,
    out: Annotated[Path, Option(metavar="FILE", help="A .parquet or .npy file.")],
    **options: Unpack[EmbedOptions],
) -> None:
    """Write every image's embedding to a file. Repeat the command to resume."""
    path = trunkhub_export.embed(model, data, out, **options)
    echo(path)


@app.command()
def doctor(json: Json = False) -> None:
    """Report versions, devices and runtime providers. Exits with 1 if there is a problem."""
    report = trunkhub_export.doctor()
    if json:
        echo(report.model_dump_json(indent=2))
    else:
        sections = {
            "Versions": [f"{name:<26} {version}" for name, version in report.versions.items()],
            "Devices": report.devices,
            "ONNX Runtime": [f"{name:<26} {state}" for name, state in report.providers.items()],
            "Cache": [report.cache],
            "Problems": report.problems or ["none"],
        }
        for title, lines in sections.items():
            echo("\n  ".join([title, *lines]))
    if report.problems:
        raise typer.Exit(1)
