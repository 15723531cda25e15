"""Commands for closing months and exporting them."""

import typer

app = typer.Typer()
