"""`joulebook import jobs`."""

from typing import Annotated, Literal

import typer

from joulebook.cli.files import File, send
from joulebook.cli.options import Json

app = typer.Typer()


@app.command("jobs")
def import_jobs(
    file: File,
    cluster: Annotated[str | None, typer.Option(help="Needed if there are several.")] = None,
    format_: Annotated[
        Literal["sacct", "csv"] | None, typer.Option("--format", help="By default, told from the file.")
    ] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B,...", help="For a sacct dump with no header.")] = None,
    as_json: Json = False,
) -> None:
    """Store and charge the runs in `sacct -P` output or our CSV."""
    send("import_jobs", file, "records", as_json, cluster=cluster, format=format_, columns=columns)
