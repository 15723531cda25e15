"""Commands for people and signing in."""

import typer

app = typer.Typer()
