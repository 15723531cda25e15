"""What the service's benchmarks share: a site, its server, and CPU time."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from joulebook.access.caller import operator
from joulebook.db.database import Database
from joulebook.sites.apply import ApplyRequest, apply

COMMAND = [sys.executable, "-m", "joulebook"]
SITE = """
[site.north]
zone = "FR"
timezone = "Europe/Paris"
[machine.cpu]
site = "north"
cluster = "vega"
nodes = "n[0000-0799]"
cores = 128
cpu_tdp_w = 560
[machine.gpu]
site = "north"
cluster = "vega"
nodes = "n[0800-0999]"
cores = 128
cpu_tdp_w = 560
gpus = 4
"""


@contextmanager
def new_site() -> Iterator[tuple[Database, Path]]:
    """On SQLite, or on the empty database that BENCH_DB names. Commands started meanwhile act on it."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["JOULEBOOK_DB"] = os.environ.get("BENCH_DB") or f"sqlite:///{directory}/books.db"
        db = Database(os.environ["JOULEBOOK_DB"])
        db.migrate()
        apply(db, operator(), ApplyRequest(toml=SITE))
        yield db, Path(directory)


@contextmanager
def serving() -> Iterator[tuple[int, int]]:
    """The process id and port of a service with no worker."""
    command = [*COMMAND, "serve", "--port=0", "--settle-every=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.pid, int(server.stdout.readline().rpartition(":")[2])
        finally:
            server.terminate()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
