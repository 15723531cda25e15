"""`joulebook sync`."""

import typer

app = typer.Typer()
