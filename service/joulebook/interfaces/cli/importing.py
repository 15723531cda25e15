"""The group of commands that load files."""

import typer

from joulebook.interfaces.cli import import_grid, import_jobs

app = typer.Typer(name="import", help="Load a file of jobs or of grid data.", no_args_is_help=True)
app.add_typer(import_jobs.app)
app.add_typer(import_grid.app)
