"""The command that exports a model."""

from pathlib import Path
from typing import Annotated, Unpack

import typer
from typer import Option

import trunkhub_export
from trunkhub_cli.arguments import Json, Model, echo, with_options
from trunkhub_export.options import ExportOptions

app = typer.Typer()


@app.command()
@with_options(ExportOptions)
def export(
    model: Model,
    out: Annotated[Path, Option(metavar="FILE", help="An .onnx, .pt or .pt2 file.")],
    json: Json = False,
    **options: Unpack[ExportOptions],
) -> None:
    """Write a model to one file, checked against the eager model."""
    result = trunkhub_export.export(model, out, **options)
    if json:
        echo(result.to_json(), nl=False)
        return

    metrics = result.metrics
    settings = result.settings
    takes = (
        "uint8 NHWC pixels of any size"
        if settings["preprocess"]
        else "normalised float32 NCHW images"
    )
    returns = "normalized embeddings" if settings["returns"] == "unit" else settings["returns"]
    if settings.get("scores"):
        returns += " and class scores"
    megabytes = out.expanduser().stat().st_size / 1e6
    checked = f"{result.data.sizes['check']} images of {result.data.name}"

    echo(f"{out} matches {result.model} on {checked} ({settings['provider']})")
    echo(f"  {megabytes:.1f} MB in {settings['precision']}; takes {takes}, returns {returns}")
    echo(
        f"  cosine with the model: {metrics['cosine_mean']:.4f} on average, "
        f"{metrics['cosine_min']:.4f} at worst"
    )
    agreement = metrics["neighbour_agreement"]
    if agreement is not None:
        echo(f"  {agreement:.0f}% of the images keep their nearest neighbour")
    agreement = metrics["top1_agreement"]
    if agreement is not None:
        echo(f"  {agreement:.0f}% of the images keep their best class")
