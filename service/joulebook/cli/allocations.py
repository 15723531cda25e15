"""Commands for allocations."""

import typer

app = typer.Typer()
