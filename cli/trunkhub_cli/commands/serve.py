"""Commands that put a model to work."""

import json as jsonlib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Unpack

import typer
from typer import Argument, Option

import trunkhub_serve
from trunkhub.core.sizes import CropMode
from trunkhub_cli.arguments import DATA_HELP, MODEL_HELP, Device, Json, Model, echo, with_options
from trunkhub_export.options import Precision
from trunkhub_serve.options import ServeOptions

app = typer.Typer()
galleries = typer.Typer(
    no_args_is_help=True, help="Keep images to search and to learn classes from."
)
app.add_typer(galleries, name="gallery")

Source = Annotated[str, Argument(metavar="MODEL_OR_GALLERY", help=f"{MODEL_HELP} Or a gallery.")]
Gallery = Annotated[str, Argument(metavar="GALLERY", help="A gallery's folder.")]
Images = Annotated[str, Argument(metavar="DATA", help=f"One image. Or: {DATA_HELP}")]
Top = Annotated[int, Option(metavar="K", help="How many to list for each image.")]
Split = Annotated[str | None, Option(help="train, val or test; else every image.")]
Skip = Annotated[bool, Option("--skip-unreadable", help="Leave out images that cannot be decoded.")]


def _print(record: Any, as_json: bool) -> None:
    echo(jsonlib.dumps(asdict(record)) if as_json else record)


@app.command()
def predict(
    model: Source,
    data: Images,
    top: Top = 5,
    threshold: Annotated[
        float | None, Option(help="The least score of a known image; else the model's own.")
    ] = None,
    split: Split = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Stream to a .csv or .parquet file.")
    ] = None,
    explain: Annotated[
        Path | None, Option(metavar="DIR", help="Write a heat map over each image to this folder.")
    ] = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Name each image's best classes, and say whether it is known at all."""
    found = trunkhub_serve.predict(
        model,
        data,
        top=top,
        threshold=threshold,
        split=split,
        out=out,
        explain=explain,
        skip_unreadable=skip_unreadable,
        device=device,
    )
    if out is None:
        echo(found.to_json() if json else found)
    else:
        echo(jsonlib.dumps({"out": str(out)}) if json else out)


@app.command()
def search(
    gallery: Gallery,
    data: Images,
    top: Top = 5,
    split: Split = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page of each query with its matches.")
    ] = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Find the most similar images in a gallery."""
    found = trunkhub_serve.search(
        gallery,
        data,
        top=top,
        split=split,
        html=html,
        skip_unreadable=skip_unreadable,
        device=device,
    )
    echo(found.to_json() if json else html or found)


@app.command()
@with_options(ServeOptions)
def serve(model: Source, **options: Unpack[ServeOptions]) -> None:
    """Answer HTTP requests for predictions, matches and embeddings, with a page to try them."""
    trunkhub_serve.serve(model, **options)


@galleries.command()
def build(
    model: Model,
    data: Annotated[str, Argument(metavar="DATA", help=f"{DATA_HELP} Or a gallery to rebuild.")],
    out: Annotated[Path, Option(metavar="GALLERY", help="A new folder.")],
    split: Split = None,
    crop_mode: Annotated[
        CropMode | None, Option(help="How an image is fitted; wide ones are squashed by default.")
    ] = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
    precision: Annotated[
        Precision, Option(help="'auto' is the fastest way that keeps a cosine of 0.999.")
    ] = "auto",
    json: Json = False,
) -> None:
    """Make a gallery of images with any model."""
    change = trunkhub_serve.build_gallery(
        model,
        data,
        out,
        split=split,
        crop_mode=crop_mode,
        skip_unreadable=skip_unreadable,
        device=device,
        precision=precision,
    )
    _print(change, json)


@galleries.command()
def add(
    gallery: Gallery,
    data: Images,
    label: Annotated[
        str | None, Option(metavar="NAME", help="The class of all these images; else their own.")
    ] = None,
    split: Split = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Add images, of known classes or new ones, without training."""
    change = trunkhub_serve.add_to_gallery(
        gallery, data, label=label, split=split, skip_unreadable=skip_unreadable, device=device
    )
    _print(change, json)


@galleries.command()
def remove(
    gallery: Gallery,
    label: Annotated[str | None, Option(metavar="NAME", help="A class, with its images.")] = None,
    path: Annotated[
        str | None,
        Option("--path", metavar="PATH", help="An image, as 'search' names it, or its file."),
    ] = None,
    json: Json = False,
) -> None:
    """Remove a class or one image."""
    _print(trunkhub_serve.remove_from_gallery(gallery, label=label, path=path), json)


@galleries.command()
def rename(
    gallery: Gallery,
    old: Annotated[str, Argument(metavar="OLD", help="The class's name now.")],
    new: Annotated[str, Argument(metavar="NEW", help="Its new name.")],
    merge: Annotated[bool, Option("--merge", help="Join it with a class of that name.")] = False,
    json: Json = False,
) -> None:
    """Rename a class, also in what later runs of 'add' find."""
    _print(trunkhub_serve.rename_in_gallery(gallery, old, new, merge=merge), json)


@galleries.command()
def info(gallery: Gallery, json: Json = False) -> None:
    """Show a gallery's model, classes and threshold."""
    _print(trunkhub_serve.gallery_info(gallery), json)
