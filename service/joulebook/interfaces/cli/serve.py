"""The commands that serve."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from joulebook.interfaces.cli import environment, logs
from joulebook.support.errors import JoulebookError

app = typer.Typer()

PORT = 8470


def _run_as_service(log_format: logs.Format, log_level: logs.Level) -> None:
    logs.start(log_format, log_level)
    # After stopping, uvicorn raises the signal again. Exiting normally then lets the code around it clean up.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = PORT,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    tls: Annotated[tuple[Path, Path] | None, typer.Option(metavar="CERT KEY", exists=True, help="PEM files.")] = None,
    settle_every: Annotated[
        float,
        typer.Option(min=0, help="Seconds between settlements; 0 leaves settling and polling to another process."),
    ] = 2,
    log_format: Annotated[logs.Format, typer.Option(help="auto is text on a terminal, else JSON.")] = "auto",
    log_level: Annotated[logs.Level, typer.Option(help="debug adds a line for each request.")] = "info",
) -> None:
    """Run the API and the background worker."""
    import ssl

    from joulebook.db.database import Database
    from joulebook.interfaces.api import app as api
    from joulebook.interfaces.cli.local import explained

    _run_as_service(log_format, log_level)
    db = Database(environment.database_url())
    with explained(db):
        db.migrate()
    if tls:
        try:
            # An empty password stops it from prompting for one.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls, password="")
        except ssl.SSLError:
            expected = "a PEM certificate and then its key, with no passphrase"
            raise JoulebookError(f"--tls: expected {expected}, got {tls[0]} {tls[1]}") from None
    socket = api.listen(host, port)
    url = f"{'https' if tls else 'http'}://{host}:{socket.getsockname()[1]}"
    typer.echo(f"Serving {logs.without_secrets(str(db.url))} at {url}")
    api.serve(db, socket, settle_every, tls)


@app.command()
def demo(
    port: Annotated[int | None, typer.Option(min=0, max=65535, help=f"By default {PORT}, if it is free.")] = None,
) -> None:
    """Serve a sample site from a database of its own, with a live collector on this machine."""
    from joulebook.interfaces.cli.demo import run

    _run_as_service("text", "warning")
    run([PORT, 0] if port is None else [port])
