"""Commands that put a model to work."""

import json as jsonlib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Unpack

import typer
from typer import Argument, Option

import trunkhub_serve
from trunkhub_cli.arguments import DATA_HELP, MODEL_HELP, Json, Model, echo, with_options
from trunkhub_serve.options import (
    AddOptions,
    BuildOptions,
    PredictOptions,
    RemoveOptions,
    SearchOptions,
    ServeOptions,
)

app = typer.Typer()
galleries = typer.Typer(
    no_args_is_help=True, help="Keep images to search and to learn classes from."
)
app.add_typer(galleries, name="gallery")

Source = Annotated[str, Argument(metavar="MODEL_OR_GALLERY", help=f"{MODEL_HELP} Or a gallery.")]
Gallery = Annotated[str, Argument(metavar="GALLERY", help="A gallery's folder.")]
Images = Annotated[str, Argument(metavar="DATA", help=f"One image. Or: {DATA_HELP}")]


def _print(record: Any, as_json: bool) -> None:
    echo(jsonlib.dumps(asdict(record)) if as_json else record)


@app.command()
@with_options(PredictOptions)
def predict(
    model: Source, data: Images, json: Json = False, **options: Unpack[PredictOptions]
) -> None:
    """Name each image's best classes, and say whether it is known at all."""
    predictions = trunkhub_serve.predict(model, data, **options)
    if options["out"] is None:
        echo(predictions.to_json() if json else predictions)
    else:
        echo(jsonlib.dumps({"out": str(options["out"])}) if json else options["out"])


@app.command()
@with_options(SearchOptions)
def search(
    gallery: Gallery, data: Images, json: Json = False, **options: Unpack[SearchOptions]
) -> None:
    """Find the most similar images in a gallery."""
    matches = trunkhub_serve.search(gallery, data, **options)
    if json:
        echo(matches.to_json())
    else:
        echo(options["html"] or matches)


@app.command()
@with_options(ServeOptions)
def serve(model: Source, **options: Unpack[ServeOptions]) -> None:
    """Answer HTTP requests for predictions, matches and embeddings, with a page to try them."""
    trunkhub_serve.serve(model, **options)


@galleries.command()
@with_options(BuildOptions)
def build(
    model: Model,
    data: Annotated[str, Argument(metavar="DATA", help=f"{DATA_HELP} Or a gallery to rebuild.")],
    out: Annotated[Path, Option(metavar="GALLERY", help="A new folder.")],
    json: Json = False,
    **options: Unpack[BuildOptions],
) -> None:
    """Make a gallery of images with any model."""
    change = trunkhub_serve.build_gallery(model, data, out, **options)
    _print(change, json)


@galleries.command()
@with_options(AddOptions)
def add(gallery: Gallery, data: Images, json: Json = False, **options: Unpack[AddOptions]) -> None:
    """Add images, of known classes or new ones, without training."""
    change = trunkhub_serve.add_to_gallery(gallery, data, **options)
    _print(change, json)


@galleries.command()
@with_options(RemoveOptions)
def remove(gallery: Gallery, json: Json = False, **options: Unpack[RemoveOptions]) -> None:
    """Remove a class or one image."""
    _print(trunkhub_serve.remove_from_gallery(gallery, **options), json)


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
