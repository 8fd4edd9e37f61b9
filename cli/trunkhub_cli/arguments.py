"""Arguments that several commands share."""

from typing import Annotated, Literal

import typer

MODEL_HELP = (
    "A catalog or timm name, hf-hub:owner/name, a model or run folder, or an exported file."
)
DATA_HELP = "A folder, manifest or shards, a known data set's name, hf:owner/name, or 'sample'."

Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
DataArgument = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP, show_default=False)]
Data = Annotated[str, typer.Option("--data", metavar="DATA", help=DATA_HELP, show_default=False)]
Device = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="Where to compute; 'auto' prefers a GPU.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
