"""Commands that export and run feature extractors."""

import typer

app = typer.Typer()
