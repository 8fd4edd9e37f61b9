"""Commands that evaluate and compare models."""

import typer

app = typer.Typer()
