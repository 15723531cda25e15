"""`joulebook quote`."""

import typer

app = typer.Typer()
