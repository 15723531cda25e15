"""`joulebook import jobs`."""

from typing import Annotated

import typer

from joulebook.interfaces.cli.files import File, send
from joulebook.interfaces.cli.options import Json
from joulebook.interfaces.operations import routes
from joulebook.schedulers import formats

app = typer.Typer()


@app.command("jobs")
def import_jobs(
    file: File,
    cluster: Annotated[str | None, typer.Option(help="Needed if there are several.")] = None,
    format_: Annotated[formats.Name | None, typer.Option("--format", help="By default, told from the file.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B,...", help="For a sacct dump with no header.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="Of a sacct dump; by default, told from the file.")] = None,
    time_format: Annotated[str | None, typer.Option(help="For unusual times in sacct or CSV: %d/%m/%y %H:%M.")] = None,
    energy_field: Annotated[
        str | None, typer.Option(metavar="KEY", help="A PBS log's energy in joules; or KEY:kWh, KEY:Wh, KEY:kJ.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Store and charge the runs in a scheduler's log or our CSV. FILE may be gzipped, and - is standard input."""
    send(
        routes.import_jobs,
        file,
        "records",
        as_json,
        cluster=cluster,
        format=format_,
        columns=columns,
        delimiter=delimiter,
        time_format=time_format,
        energy_field=energy_field,
    )
