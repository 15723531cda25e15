"""Handing a file to an operation."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from joulebook.cli import show
from joulebook.cli.backend import call, connect
from joulebook.cli.options import answer
from joulebook.errors import Invalid

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]


@contextmanager
def about(file: Path) -> Iterator[None]:
    """Name the file in what is said of its content."""
    connect()
    try:
        yield
    except Invalid as error:
        raise Invalid("\n".join(f"{file}: {line}" for line in str(error).splitlines())) from None


def send(operation: str, file: Path, noun: str, as_json: bool, **fields: Any) -> None:
    with about(file), file.open("rb") as opened:
        result = call(operation, opened, **fields)
    show.outcome(result, str(file))
    counts = "{stored:,} {0} stored, {unchanged:,} already known, {refused:,} refused.".format(noun, **result)
    answer(result, as_json, lambda _: typer.echo(counts))
    raise typer.Exit(1 if result["refused"] else 0)
