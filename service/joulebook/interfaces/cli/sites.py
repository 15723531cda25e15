"""Commands that define the site and its machines."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from joulebook.interfaces.cli import show
from joulebook.interfaces.cli.backend import call
from joulebook.interfaces.cli.files import File, about, read_text
from joulebook.interfaces.cli.options import Json, answer, day_option
from joulebook.interfaces.operations import routes

app = typer.Typer()


@app.command()
def init(
    from_slurm: Annotated[bool, typer.Option("--from-slurm", help="Ask Slurm about its nodes and its policy.")] = False,
    nodes: Annotated[Path | None, typer.Option(exists=True, help="Or read a saved `scontrol show node`.")] = None,
    cluster: Annotated[str | None, typer.Option(help="By default, Slurm's name for it.")] = None,
    zone: Annotated[str | None, typer.Option(help="The grid zone, such as GB.")] = None,
    timezone: Annotated[str | None, typer.Option(help="By default, this machine's.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="It must not exist yet.")] = Path("site.toml"),
) -> None:
    """Draft a site file from Slurm's nodes, partitions and QOS, with each guess marked."""
    from joulebook.books.intake.site import file
    from joulebook.schedulers.slurm import commands, draft, draft_policy, policy
    from joulebook.schedulers.slurm import nodes as slurm_nodes

    if nodes:
        described, config, present = read_text(nodes), {}, policy.Policy()
    elif from_slurm:
        described, config = slurm_nodes.scontrol("node"), commands.config()
        present = policy.read(config)
    else:
        raise typer.BadParameter("give --from-slurm, or --nodes FILE")
    found = slurm_nodes.parse(described)
    text = draft.draft(found, cluster or config.get("ClusterName"), zone, timezone, config, present)
    drafted, granted = file.parse(text), draft_policy.granted(present)
    grants = output.with_name(f"{output.stem}-grants.csv")
    if granted and grants.exists() and not output.exists():
        raise typer.BadParameter(f"{grants} exists already; move it away, or choose another --output")
    with output.open("x") as written:
        written.write(text)
    typer.echo(f"Wrote {output} with the machines {', '.join(drafted.machine)}.")
    if granted:
        with grants.open("x", newline="") as written:
            written.write(draft_policy.grants_csv(present, next(iter(drafted.site))))
        typer.echo(f"Wrote {grants} with each account's GrpTRESMins. Fill in when those periods began and will end.")
        typer.echo(f"To load it after the site file, run: joulebook import grants {grants}")
    if others := draft_policy.not_granted(present):
        more = f", and {len(others) - 10:,} more" if len(others) > 10 else ""
        typer.echo(f"These limits of GrpTRESMins cannot be grants: {', '.join(others[:10])}{more}.")
    for line in draft.unlogged(found, config):
        typer.echo(line)
    typer.echo(f"Check the {text.count(draft.GUESS)} lines marked {draft.GUESS}, then run: joulebook apply {output}")


@app.command()
def apply(
    file: File,
    since: Annotated[str | None, day_option("--from", "Correct the past from this day on.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and store nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Correct the past without asking.")] = False,
    as_json: Json = False,
) -> None:
    """Create or migrate the database, and load a site file."""
    toml = read_text(file)
    asks = bool(since) and not (yes or dry_run or as_json) and sys.stdin.isatty()
    with about(file):
        result = call(routes.apply, toml=toml, since=since, dry_run=dry_run or asks)
        answer(result, as_json, lambda result: show.applied(result, backdated=bool(since)))
        if asks and (result["changes"] or result["corrections"]) and typer.confirm("Apply this?", abort=True):
            call(routes.apply, toml=toml, since=since)
    if dry_run:
        typer.echo("This was a dry run: nothing was stored.", err=True)


@app.command()
def fit(
    since: Annotated[
        str | None, day_option("--from", "Also correct the estimates of runs that ended from this day.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the fits, and store nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Fit each machine's power model to its measured runs. Later estimates use the fit."""
    answer(
        call(routes.fit, since=since, dry_run=dry_run), as_json, lambda result: show.fits(result, backdated=bool(since))
    )
    if dry_run:
        typer.echo("This was a dry run: nothing was stored.", err=True)
