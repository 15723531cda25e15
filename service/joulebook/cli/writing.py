"""Commands that change the books."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from joulebook.cli import show
from joulebook.cli.backend import call, connect, items
from joulebook.cli.options import Json, answer, day_option
from joulebook.cli.quantities import amount, time
from joulebook.errors import Invalid

app = typer.Typer()
importing = typer.Typer(help="Load a file of jobs or of grid intensities.", no_args_is_help=True)
token = typer.Typer(help="Create, list and revoke tokens.", no_args_is_help=True)
app.add_typer(importing, name="import")
app.add_typer(token, name="token")

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]


@contextmanager
def _about(file: Path) -> Iterator[None]:
    """Name the file in what is said of its content."""
    connect()
    try:
        yield
    except Invalid as error:
        raise Invalid("\n".join(f"{file}: {line}" for line in str(error).splitlines())) from None


@app.command()
def apply(
    file: File,
    since: Annotated[str | None, day_option("--from", "Correct the past from this day on.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and store nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Correct the past without asking.")] = False,
    as_json: Json = False,
) -> None:
    """Create or migrate the database, and load a site file."""
    fields = {"toml": file.read_text(encoding="utf-8-sig", errors="replace"), "since": since}
    asks = bool(since) and not (yes or dry_run or as_json) and sys.stdin.isatty()
    with _about(file):
        result = call("apply", **fields, dry_run=dry_run or asks)
        answer(result, as_json, lambda result: show.applied(result, backdated=bool(since)))
        if asks and result["changes"] and typer.confirm("Apply this?", abort=True):
            call("apply", **fields)
    if dry_run:
        typer.echo("This was a dry run: nothing was stored.", err=True)


def _import(operation: str, file: Path, noun: str, as_json: bool, **fields: Any) -> None:
    with _about(file), file.open("rb") as opened:
        result = call(operation, opened, **fields)
    show.outcome(result, str(file))
    counts = "{stored:,} {0} stored, {unchanged:,} already known, {refused:,} refused.".format(noun, **result)
    answer(result, as_json, lambda _: typer.echo(counts))
    raise typer.Exit(1 if result["refused"] else 0)


@importing.command("jobs")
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
    _import("import_jobs", file, "records", as_json, cluster=cluster, format=format_, columns=columns)


@importing.command("grid")
def import_grid(
    file: File, zone: Annotated[str, typer.Option(help="As in the site file.")], as_json: Json = False
) -> None:
    """Store intensities from Electricity Maps' CSV or ours, and correct the runs that they price."""
    _import("import_grid", file, "values", as_json, zone=zone, name=file.name[-100:])


@app.command()
def grant(
    project: str,
    granted: Annotated[str, typer.Argument(metavar="AMOUNT")],
    unit: Annotated[str, typer.Argument(help="EBA-kWh, gCO2e, kWh, core-h, GFLOPS-h or a currency.")],
    since: Annotated[str | None, day_option("--from", "The first day; by default it starts now.")] = None,
    until: Annotated[str | None, day_option("--until", "The last day, included.")] = None,
    enforce: Annotated[bool, typer.Option("--enforce", help="Mark the project as enforced.")] = False,
    note: Annotated[str | None, typer.Option(help="Why it was given.")] = None,
    as_json: Json = False,
) -> None:
    """Give a project an amount to spend."""
    result = call(
        "grant",
        project=project,
        amount=granted,
        unit=unit,
        since=since,
        until=until,
        enforce=enforce,
        note=note,
    )
    period = f"from {time(result['since'])}" + (f" until {time(result['until'])}" if result["until"] else "")
    text = f"Granted {amount(result['amount'], result['unit'], 12)} to {project}, {period}."
    answer(
        result,
        as_json,
        lambda _: typer.echo("\n".join([text, *(f"Note: {note}." for note in result["notes"])])),
    )


@app.command()
def member(project: str, user: str, role: Literal["member", "manager", "none"] = "member") -> None:
    """Say who belongs to a project. Members see its totals; managers see all of its runs."""
    call("member", project=project, user=user, role=role)


@app.command()
def settle(as_json: Json = False) -> None:
    """Do now what the background worker would do."""
    answer(call("settle"), as_json, lambda result: typer.echo(f"Posted {result['entries']:,} entries."))


@token.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="The node's name, the user's login, or a label.")],
    role: Annotated[Literal["node", "scheduler", "user", "billing", "admin"], typer.Option()],
    cluster: Annotated[str | None, typer.Option(help="For a node or a scheduler.")] = None,
    site: Annotated[str | None, typer.Option(help="Limit it to one site.")] = None,
    as_json: Json = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    result = call("create_token", name=name, role=role, cluster=cluster, site=site)
    answer(result, as_json, lambda result: typer.echo(result["token"]))


@token.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List tokens, without their secrets."""
    answer([found for page in items("tokens") for found in page], as_json, show.tokens)


@token.command("revoke")
def revoke_token(token_id: Annotated[int, typer.Argument(metavar="ID", min=0, max=2**31 - 1)]) -> None:
    """Revoke a token at once, by its id in the list."""
    call("revoke_token", token_id=token_id)
