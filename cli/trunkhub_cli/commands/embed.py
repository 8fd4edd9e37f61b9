"""Commands that run feature extractors, and examine what they run on."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import trunkhub_export
from trunkhub.core.sizes import CropMode
from trunkhub_cli.arguments import DataArgument, Device, Json, Model, echo
from trunkhub_export.options import Precision, Runtime

app = typer.Typer()

Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that another model or command wrote.")
]


@app.command()
def embed(
    model: Model,
    data: DataArgument,
    out: Annotated[Path, Option(metavar="FILE", help="A .parquet or .npy file.")],
    split: Annotated[str | None, Option(help="train, val or test; else every image.")] = None,
    normalize: Annotated[bool, Option("--normalize", help="Scale to unit length.")] = False,
    image_size: Annotated[
        str | None, Option(metavar="N|HxW", help="The input's size; else the model's own.")
    ] = None,
    crop_mode: Annotated[
        CropMode | None, Option(help="'squash' and 'border' keep the whole image.")
    ] = None,
    batch_size: Annotated[int, Option(help="The most images in one forward pass.")] = 64,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out images that cannot be decoded.")
    ] = False,
    device: Device = "auto",
    precision: Annotated[
        Precision | None,
        Option(help="'auto' is the fastest way that keeps a cosine of 0.999."),
    ] = None,
    runtime: Annotated[
        Runtime | None, Option(help="What computes; else what suits the model and precision.")
    ] = None,
    tensorrt: Annotated[bool, Option("--tensorrt", help="Run ONNX through TensorRT.")] = False,
    nproc: Annotated[int | None, Option(help="Processes; by default one for each GPU.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write every image's embedding to a file. Repeat the command to resume."""
    path = trunkhub_export.embed(
        model,
        data,
        out,
        split=split,
        normalize=normalize,
        image_size=image_size,
        crop_mode=crop_mode,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        device=device,
        precision=precision,
        runtime=runtime,
        tensorrt=tensorrt,
        nproc=nproc,
        overwrite=overwrite,
    )
    echo(path)


@app.command()
def doctor(json: Json = False) -> None:
    """Report versions, devices and runtime providers. Exits with 1 if there is a problem."""
    found = trunkhub_export.doctor()
    if json:
        echo(found.model_dump_json(indent=2))
    else:
        sections = {
            "Versions": [f"{name:<26} {version}" for name, version in found.versions.items()],
            "Devices": found.devices,
            "ONNX Runtime": [f"{name:<26} {state}" for name, state in found.providers.items()],
            "Cache": [found.cache],
            "Problems": found.problems or ["none"],
        }
        for title, lines in sections.items():
            echo("\n  ".join([title, *lines]))
    if found.problems:
        raise typer.Exit(1)
