"""Commands that train."""

import typer

app = typer.Typer()
