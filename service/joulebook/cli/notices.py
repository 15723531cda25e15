"""Commands for messages to users."""

import typer

app = typer.Typer()
