"""Commands that find, import, describe and publish models."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Unpack, cast

import typer

import trunkhub
from trunkhub.core.errors import InputError
from trunkhub.importing.options import ImportOptions
from trunkhub.publishing.options import PushOptions
from trunkhub_cli.arguments import Json, Model, echo, with_options

app = typer.Typer()

License = Annotated[
    str | None,
    typer.Option(metavar="ID", help="The licence of the weights, such as apache-2.0."),
]


@app.command("list")
def list_(
    pattern: Annotated[
        str | None,
        typer.Argument(
            metavar="[PATTERN]",
            help="A word or wildcards, such as 'resnet50*'. It finds entries without weights too.",
        ),
    ] = None,
    pretrained: Annotated[
        bool, typer.Option("--pretrained", help="Only models whose weights are ready to load.")
    ] = False,
    all: Annotated[bool, typer.Option("--all", help="Add timm's own models.")] = False,
    as_json: Json = False,
) -> None:
    """List the catalog's models that can be loaded, or all that match a pattern."""
    rows = trunkhub.list_catalog(pattern or "*", pretrained=pretrained, all=all)
    if as_json:
        echo(json.dumps({"models": rows}))
        return
    shown = rows if pattern or all else [row for row in rows if row["status"] == "ready"]
    lines = [[row["name"], row["status"], _source(row), row.get("license")] for row in shown]
    _print_table([["NAME", "STATUS", "SOURCE", "LICENSE"], *lines])
    hidden = len(rows) - len(shown)
    if hidden:
        echo(f"{hidden} more must be trained or imported first; see: trunkhub list '*'", err=True)
    if not rows and not all:
        echo("Nothing in the catalog matches; --all adds timm's own models", err=True)


@app.command()
def info(model: Model, as_json: Json = False) -> None:
    """Show where a model comes from, what it takes and what was measured on it."""
    facts = trunkhub.model_info(model)
    if as_json:
        echo(json.dumps(facts))
        return
    results = facts.pop("results")
    paper = facts.pop("paper")
    lines = [
        [key, _format_value(value)] for key, value in facts.items() if value not in (None, {}, [])
    ]
    lines += [["result", _format_score(score)] for score in results]
    if paper:
        lines += [
            ["paper", f"{_format_score(score)}, from {paper['source']}"]
            for score in paper["results"]
        ]
    _print_table(lines)


@app.command()
def card(
    model: Model,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to the model's README.md.")
    ] = None,
    license: License = None,
) -> None:
    """Write a model's card from its results, keeping what you wrote in it."""
    echo(trunkhub.write_card(model, out=out, license=license))


@app.command()
@with_options(PushOptions)
def push(
    model: Model,
    repo: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The repository on the Hub.")],
    as_json: Json = False,
    **options: Unpack[PushOptions],
) -> None:
    """Publish a model, its results, exports and card to the Hugging Face Hub in one commit."""
    result = trunkhub.push(model, repo, **options)
    if as_json:
        echo(json.dumps(asdict(result)))
        return
    sizes = [[name, f"{file['size']:,} bytes"] for name, file in result.files.items()]
    _print_table([*sizes, *([name, "removed"] for name in result.removed)])
    if options["dry_run"]:
        verb = "Would publish"
    else:
        verb = "Published" if result.changed else "Already published"
    details = ["public" if result.public else "private"]
    if result.tag:
        details.append(f"tag {result.tag}")
    if result.commit:
        details.append(f"commit {result.commit[:8]}, read back and verified")
    echo(f"{verb}: {result.url} ({', '.join(details)})")


@app.command("import")
@with_options(ImportOptions)
def import_(
    checkpoint: Annotated[
        str, typer.Argument(metavar="CHECKPOINT", help="A file, or a download in the catalog.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The new model folder.")],
    **options: Unpack[ImportOptions],
) -> None:
    """Make a model folder of a third party's checkpoint, without running its code."""
    options["model_args"] = _json_object(cast(str | None, options["model_args"]))
    folder = trunkhub.import_checkpoint(checkpoint, out, **options)
    echo(folder)


def _json_object(text: str | None) -> dict[str, Any]:
    try:
        arguments = json.loads(text or "{}")
        if isinstance(arguments, dict):
            return arguments
    except ValueError:
        pass
    raise InputError(f"""--model-args {text} is not a JSON object such as '{{"depth": 6}}'""")


def _source(row: dict[str, Any]) -> str | None:
    """Say where the weights come from: a repository, a folder, a download or a recipe."""
    if row["status"] == "ready":
        return row.get("repo") or ("local folder" if row.get("weights") else None)
    return "download" if row.get("checkpoint") else row.get("recipe")


def _format_score(score: dict[str, Any]) -> str:
    metrics = [f"{key} {value:.4g}" for key, value in score["metrics"].items() if value is not None]
    runtime = f" in {score['runtime']}" if score["runtime"] else ""
    return f"{score['protocol']} on {score['data']}{runtime}: {', '.join(metrics)}"


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={item}" for key, item in value.items() if item is not None)
    if isinstance(value, list):
        text = ", ".join(map(str, value[:10]))
        if len(value) > 10:
            text += f" and {len(value) - 10} more"
        return text
    return str(value)


def _format_cell(cell: object) -> str:
    text = str(cell or "-")
    return "".join(character if character.isprintable() else " " for character in text)


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print whole cells in columns, so that a name or a command can be copied or searched for."""
    cells = [[_format_cell(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        echo("  ".join(map(str.ljust, row, widths)).rstrip())
