"""Commands that export and run feature extractors."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from trunkhub_cli.arguments import DataArgument, Device, Json, Model

app = typer.Typer()

Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that another model or command wrote.")
]


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option(metavar="FILE", help="An .onnx, .pt or .pt2 file.")],
    format: Annotated[
        Literal["onnx", "torchscript", "pt2"] | None,
        Option(help="By default the file's suffix decides."),
    ] = None,
    returns: Annotated[
        Literal["embeddings", "unit", "logits", "maps"],
        Option(help="Pooled features, the same at unit length, logits or feature maps."),
    ] = "embeddings",
    stages: Annotated[
        list[int] | None, Option("--stage", help="A feature map to return; may be repeated.")
    ] = None,
    preprocess: Annotated[
        bool, Option("--preprocess", help="Take uint8 NHWC pixels of any size.")
    ] = False,
    dynamic_size: Annotated[
        bool, Option("--dynamic-size", help="Take any height and width, without resizing.")
    ] = False,
    fp16: Annotated[bool, Option("--fp16", help="Compute in half precision, for GPUs.")] = False,
    int8: Annotated[bool, Option("--int8", help="Quantise for CPUs; needs --data.")] = False,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Images to calibrate and check on; else 'sample'."),
    ] = None,
    calibration_size: Annotated[int, Option(help="How many images calibrate int8.")] = 128,
    min_cosine: Annotated[
        float | None,
        Option(
            help="The least mean cosine with the eager model: by default 0.9999, "
            "0.999 with --fp16 or --preprocess, and 0.98 with --int8."
        ),
    ] = None,
    head: Annotated[bool, Option(help="Store the classifier, for 'eval classify'.")] = True,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write a model to one file, checked against the eager model."""
    import trunkhub_export

    result = trunkhub_export.export(
        model,
        out,
        format=format,
        returns=returns,
        stages=stages,
        preprocess=preprocess,
        dynamic_size=dynamic_size,
        fp16=fp16,
        int8=int8,
        data=data,
        calibration_size=calibration_size,
        min_cosine=min_cosine,
        head=head,
        device=device,
        overwrite=overwrite,
    )
    if json:
        typer.echo(result.to_json(), nl=False)
        return
    checked = f"{result.data.sizes['check']} images of {result.data.name}"
    typer.echo(f"{out} matches {result.model} on {checked} ({result.settings['provider']})")
    for name, value in result.metrics.items():
        if value is not None:
            typer.echo(f"  {name:<20} {value:.6g}")


@app.command()
def embed(
    model: Model,
    data: DataArgument,
    out: Annotated[Path, Option(metavar="FILE", help="A .parquet or .npy file.")],
    split: Annotated[str | None, Option(help="train, val or test; else every image.")] = None,
    normalize: Annotated[bool, Option("--normalize", help="Scale to unit length.")] = False,
    batch_size: Annotated[int, Option(help="The most images in one forward pass.")] = 64,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out images that cannot be decoded.")
    ] = False,
    device: Device = "auto",
    tensorrt: Annotated[bool, Option("--tensorrt", help="Run ONNX through TensorRT.")] = False,
    nproc: Annotated[int | None, Option(help="Processes; by default one for each GPU.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write every image's embedding to a file. Repeat the command to resume."""
    import trunkhub_export

    path = trunkhub_export.embed(
        model,
        data,
        out,
        split=split,
        normalize=normalize,
        batch_size=batch_size,
        skip_unreadable=skip_unreadable,
        device=device,
        tensorrt=tensorrt,
        nproc=nproc,
        overwrite=overwrite,
    )
    typer.echo(path)


@app.command()
def doctor(json: Json = False) -> None:
    """Report versions, devices and runtime providers. Exits with 1 if there is a problem."""
    import trunkhub_export

    found = trunkhub_export.doctor()
    if json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        sections = {
            "Versions": [f"{name:<26} {version}" for name, version in found.versions.items()],
            "Devices": found.devices,
            "ONNX Runtime": [f"{name:<26} {state}" for name, state in found.providers.items()],
            "Cache": [found.cache],
            "Problems": found.problems or ["none"],
        }
        for title, lines in sections.items():
            typer.echo("\n  ".join([title, *lines]))
    if found.problems:
        raise typer.Exit(1)
