"""Commands that inspect and pack data, and show the cache."""

from json import dumps
from pathlib import Path
from typing import Annotated, Unpack

import typer

from trunkhub.core.sizes import Size
from trunkhub.data.options import PackOptions
from trunkhub_cli.arguments import DataArgument, Json, echo, with_options

app = typer.Typer()
commands = typer.Typer(no_args_is_help=True, help="Check a data set, or pack it for fast reading.")
app.add_typer(commands, name="data")


@commands.command()
def check(
    data: DataArgument,
    sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to draw the contact sheet; else in the cache."),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option("--recipe", metavar="RECIPE", help="Draw the views that this recipe makes."),
    ] = None,
    size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="The side of the sheet's views.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 on unreadable images, conflicts or leaks.")
    ] = False,
    json: Json = False,
) -> None:
    """Count classes; find unreadable files, duplicates, conflicting labels and leaks."""
    from trunkhub.data import check_data

    augment = None
    view_size: Size | None = size
    if recipe is not None:
        from trunkhub_train import load_recipe

        loaded_recipe = load_recipe(recipe)
        augment = loaded_recipe.augment
        view_size = loaded_recipe.image_size if size is None else size
    report = check_data(data, sheet=sheet, augment=augment, size=view_size)
    echo(report.model_dump_json() if json else report)
    if strict and not report.ok:
        raise typer.Exit(1)


@commands.command()
@with_options(PackOptions)
def pack(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the shards.")],
    **options: Unpack[PackOptions],
) -> None:
    """Write any data as memory-mapped Arrow shards, optionally downsized."""
    from trunkhub.data import pack_data

    echo(pack_data(data, out, **options))


@app.command()
def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove all that can be computed again.")
    ] = False,
    json: Json = False,
) -> None:
    """Show what the cache holds, or clear it. Results and downloads are never removed."""
    from rich.filesize import decimal

    from trunkhub.core.cache import FOLDERS, cache_dir, cache_usage, clear_cache, feature_limit

    limit = feature_limit()
    freed = clear_cache() if clear else 0
    usage = cache_usage()
    if json:
        echo(
            dumps(
                {"path": str(cache_dir()), "bytes": usage, "feature_limit": limit, "freed": freed}
            )
        )
        return
    echo(f"{cache_dir()}: freed {decimal(freed)}" if clear else str(cache_dir()))
    for name, folder in FOLDERS.items():
        echo(f"{decimal(usage[name]):>10}  {name:<12} {folder.holds}")
    echo(f"Features may take {decimal(limit)}; TRUNKHUB_CACHE_GB changes that.")
