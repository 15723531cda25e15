"""`joulebook whatif`."""

import typer

app = typer.Typer()
