"""Commands that inspect and pack data."""

import typer

app = typer.Typer()
