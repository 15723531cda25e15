"""`joulebook backup` and `restore`, which act on JOULEBOOK_DB alone."""

from pathlib import Path
from typing import Annotated

import typer

from joulebook.interfaces.cli import environment
from joulebook.interfaces.cli.files import progress
from joulebook.support.errors import Invalid

app = typer.Typer()


def _run(action: str, file: Path) -> None:
    if environment.service_url():
        raise Invalid(f"{action} needs the database itself: run it where JOULEBOOK_DB is set, without JOULEBOOK_URL")
    from joulebook.db import backup, database
    from joulebook.interfaces.cli.local import explained

    db = database.Database(environment.database_url())
    with explained(db), progress(file.name):
        getattr(backup, action)(db, file)


@app.command()
def backup(file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Write the whole database to a new file. The service can keep running."""
    _run("backup", file)
    typer.echo(f"Wrote {file}, {file.stat().st_size / 1e6:,.1f} MB.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Load a backup into an empty database, SQLite or PostgreSQL."""
    _run("restore", file)
    typer.echo("Restored. To check the books, run: joulebook verify")
