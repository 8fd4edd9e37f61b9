"""Commands that find, import, describe and publish models."""

import typer

app = typer.Typer()
