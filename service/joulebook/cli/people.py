"""Commands for people and signing in."""

import os
from typing import Annotated

import typer

from joulebook.cli.backend import call
from joulebook.cli.options import Json, answer

app = typer.Typer()
LOCAL_URL = "http://127.0.0.1:8470"


@app.command()
def login(
    user: Annotated[
        str | None, typer.Argument(help="For an admin: sign in as this person, and not as yourself.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a link that signs a browser in. It works once, within ten minutes."""
    link = call("login", user=user)
    link["url"] = link["url"] or (os.environ.get("JOULEBOOK_URL") or LOCAL_URL).rstrip("/") + link["path"]
    answer(link, as_json, lambda link: typer.echo(link["url"]))
