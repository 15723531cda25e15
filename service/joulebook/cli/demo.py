"""`joulebook demo`: the real service and the real collector, around a generated site."""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

from joulebook.access import tokens
from joulebook.access.caller import operator
from joulebook.api import app as api
from joulebook.cli import show
from joulebook.db.database import Database
from joulebook.demo import sample
from joulebook.errors import Invalid
from joulebook.reports.totals import ReportRequest, report


def run(ports: list[int]) -> None:
    with _listen(ports) as listening, tempfile.TemporaryDirectory(prefix="joulebook-demo-") as directory:
        home, url = Path(directory), f"http://127.0.0.1:{listening.getsockname()[1]}"
        db = Database(f"sqlite:///{home / 'demo.db'}")
        db.migrate()
        job = sample.create(db)
        admin, node = (
            tokens.create(db, operator(), request)["token"]
            for request in (
                tokens.TokenRequest(name="demo", role="admin"),
                tokens.TokenRequest(name=sample.LIVE_NODE, role="node", cluster=sample.LIVE_CLUSTER),
            )
        )
        (home / "token").touch(mode=0o600)
        (home / "token").write_text(node or "")

        typer.echo("SAMPLE DATA: this site, its jobs, readings and intensities are generated. The last week:\n")
        show.report(report(db, operator(), ReportRequest()), "project")
        typer.echo(_directions(url, admin or "", job))
        options = {
            "url": url,
            "token-file": home / "token",
            "node": sample.LIVE_NODE,
            "spool": home / "spool",
        }
        options |= {"run-dir": home / "run", "interval": 2, "push-interval": 5}
        command = [
            sys.executable,
            "-m",
            "joulebook_collector",
            "run",
            *(f"--{k}={v}" for k, v in options.items()),
        ]
        with (home / "collector.log").open("w") as log, subprocess.Popen(command, stderr=log) as collector:
            try:
                api.serve(db, listening, settle_every_s=2)
            finally:
                collector.kill()  # its spool goes with the rest


def _listen(ports: list[int]) -> socket.socket:
    try:
        return api.listen("127.0.0.1", ports[0])
    except Invalid:
        if len(ports) == 1:
            raise
        return _listen(ports[1:])


def _directions(url: str, token: str, job: str) -> str:
    return f"""
The service is at {url}, and its API is described at {url}/docs
A real collector is reading this machine, as node {sample.LIVE_NODE}. In another terminal:

    export PATH="{Path(sys.executable).parent}:$PATH"
    export JOULEBOOK_URL={url} JOULEBOOK_TOKEN={token}
    joulebook jobs --last 10
    joulebook explain {job}
    joulebook report --by machine
    joulebook balance climate
    joulebook meters
    joulebook-collector doctor

Ctrl-C stops the demo and deletes its data."""
