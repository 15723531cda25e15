"""`joulebook import grid`."""

from typing import Annotated

import typer

from joulebook.cli.files import File, send
from joulebook.cli.options import Json

app = typer.Typer()


@app.command("grid")
def import_grid(
    file: File, zone: Annotated[str, typer.Option(help="As in the site file.")], as_json: Json = False
) -> None:
    """Store intensities from Electricity Maps' CSV or ours, and correct the runs that they price."""
    send("import_grid", file, "values", as_json, zone=zone, name=file.name[-100:])
