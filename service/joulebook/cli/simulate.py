"""`joulebook simulate`."""

import typer

app = typer.Typer()
