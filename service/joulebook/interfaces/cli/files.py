"""Handing a file to an operation."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Concatenate

import typer

from joulebook.interfaces.cli import show
from joulebook.interfaces.cli.backend import call, connect
from joulebook.interfaces.cli.options import answer
from joulebook.interfaces.operations.endpoint import Endpoint, P
from joulebook.support import text
from joulebook.support.errors import Invalid

if TYPE_CHECKING:
    from joulebook.files.outcome import Imported

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False, allow_dash=True)]


def read_text(file: Path) -> str:
    """The whole of a file, or of standard input if its name is `-`."""
    return text.decode(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())


@contextmanager
def about(file: Path) -> Iterator[None]:
    """Put the file's name before any error about its content."""
    connect()
    try:
        yield
    except Invalid as error:
        raise Invalid("\n".join(f"{file}: {line}" for line in str(error).splitlines())) from None


@contextmanager
def progress(label: str, file: BinaryIO | None = None) -> Iterator[None]:
    """On a terminal, show a progress bar once the work has lasted a second. It fills as `file` is read, if it can."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console, RenderableType
    from rich.live import Live
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    size = os.fstat(file.fileno()).st_size if file and file.seekable() else 0
    bar = Progress(
        TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    )
    task = bar.add_task(label, total=size + 1 if size else None)  # never full: charging goes on after the last byte

    def current() -> RenderableType:
        if file and size:
            bar.update(task, completed=os.lseek(file.fileno(), 0, os.SEEK_CUR))
        return bar if (bar.tasks[0].elapsed or 0) > 1 else ""

    with Live(console=Console(stderr=True), get_renderable=current, transient=True, redirect_stdout=False):
        yield


def send(
    endpoint: "Endpoint[Concatenate[BinaryIO, P], Imported]",
    file: Path,
    noun: str,
    as_json: bool,
    *args: P.args,
    **fields: P.kwargs,
) -> None:
    source = nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb")
    with about(file), source as opened, progress(file.name, opened):
        result = call(endpoint, opened, *args, **fields)
    show.outcome(result, str(file))
    counts = "{stored:,} {0} stored, {unchanged:,} already known, {refused:,} refused.".format(noun, **result)
    answer(result, as_json, lambda _: typer.echo(counts))
    raise typer.Exit(1 if result["refused"] else 0)
