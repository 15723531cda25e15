"""`joulebook import prometheus`, which acts on JOULEBOOK_DB alone, since reading a year outlasts any request."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from joulebook.interfaces.cli import environment, show
from joulebook.interfaces.cli.loading import DryRun, show_charges
from joulebook.interfaces.cli.options import Json, To, answer, day_option
from joulebook.support.errors import Invalid
from joulebook.support.quantities import time

if TYPE_CHECKING:
    from joulebook.books.intake.prometheus.history import History

app = typer.Typer()


@app.command("prometheus")
def import_prometheus(
    url: Annotated[str, typer.Argument(help="Such as http://localhost:9090.")],
    first: Annotated[str, day_option("--from", "The first day.")],
    last: To = None,
    cluster: Annotated[str | None, typer.Option(help="Needed if there are several.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Of Mimir or Thanos.")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Read the nodes' past energy from Prometheus, and correct the runs that it meters. Run it again to resume."""
    if environment.service_url():
        raise Invalid("import prometheus needs the database itself: set JOULEBOOK_DB, and not JOULEBOOK_URL")
    from pydantic import ValidationError

    from joulebook.books.access.caller import operator
    from joulebook.books.intake.prometheus.history import HistoryRequest, import_history
    from joulebook.db import database
    from joulebook.interfaces.cli.local import explained
    from joulebook.support.fields import describe_all

    fields = {"url": url, "cluster": cluster, "since": first, "until": last, "tenant": tenant, "dry_run": dry_run}
    try:
        request = HistoryRequest.model_validate(fields)
    except ValidationError as error:
        raise Invalid(describe_all(error.errors())) from None
    db = database.Database(environment.database_url())
    with explained(db), _progress() as report:
        db.require_current()
        result = import_history(db, operator(), request, report)
    answer(result, as_json, _show)


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Reading", total=1)

        def report(done: float) -> None:
            bar.update(task, completed=done, visible=done < 1)
            if done == 1:
                bar.add_task("Charging", total=None)

        yield report


def _show(result: "History") -> None:
    from joulebook.core.accounting.hostlists import fold

    rows = [
        [found["exporter"], found["kind"], f"{found['meters']:,}", f"{len(found['nodes']):,}", fold(found["nodes"])]
        for found in result["found"]
    ]
    if rows:
        show.table(["Exporter", "Kind", ">Meters", ">Nodes", "Names"], rows)
        typer.echo(f"Read {result['samples']:,} samples, from {time(result['start'])} to {time(result['end'])}.")
    stored = "stored" if result["id"] else "would be stored"
    typer.echo(f"{result['stored']:,} batches of readings {stored}, {result['unchanged']:,} already known.")
    show.notes(result["notes"])
    if result["charges"] is None:
        return typer.echo(f"This is import {result['id']}; `joulebook undo {result['id']}` would take it back.")
    show_charges(result["charges"], "Correction")
    typer.echo("This was a dry run: nothing was stored.", err=True)
