"""What the service's benchmarks share: a site, its server, the peers, and CPU time."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import requests
from sqlalchemy import create_engine, make_url

from joulebook.books.access.caller import operator
from joulebook.books.intake.site.apply import ApplyRequest, apply
from joulebook.db.database import Database

COMMAND = [sys.executable, "-m", "joulebook"]
PEERS = Path(os.environ.get("BENCH_PEERS", Path(__file__).parents[1] / ".peers"))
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
def new_site(toml: str = SITE) -> Iterator[tuple[Database, Path]]:
    """Set up a site for commands to act on: in SQLite, or on the PostgreSQL server that BENCH_DB names."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        server = os.environ.get("BENCH_DB")
        url = stack.enter_context(_postgres(server)) if server else f"sqlite:///{directory}/books.db"
        os.environ["JOULEBOOK_DB"], db = url, Database(url)
        stack.callback(db.engine.dispose)
        db.migrate()
        apply(db, operator(), ApplyRequest(toml=toml))
        yield db, Path(directory)


@contextmanager
def _postgres(server: str) -> Iterator[str]:
    name, url = f"bench_{uuid.uuid4().hex}", make_url(server).set(drivername="postgresql+psycopg")
    with create_engine(url, isolation_level="AUTOCOMMIT").connect() as conn:
        if conn.exec_driver_sql("SHOW fsync").scalar() != "on":
            print("This PostgreSQL does not sync to disk, which flatters it.", file=sys.stderr)
        conn.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield url.set(database=name).render_as_string(hide_password=False)
        finally:
            conn.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def serving(worker: bool = False) -> Iterator[tuple[int, int]]:
    """The process id and port of a service."""
    command = [*COMMAND, "serve", "--port=0", "--log-level=warning", *([] if worker else ["--settle-every=0"])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            port = int(server.stdout.readline().rpartition(":")[2])
            requests.get(f"http://127.0.0.1:{port}/healthz", timeout=60).raise_for_status()
            yield server.pid, port
        finally:
            server.terminate()


def peer(package: str) -> Path:
    """The program of a Debian package, which is unpacked and not installed."""
    if not (program := PEERS / "usr" / "bin" / package).exists():
        if not shutil.which("apt-get"):
            sys.exit(f"put the peer at {program}")
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run(["apt-get", "download", package], cwd=directory, check=True)
            subprocess.run(["dpkg", "-x", next(Path(directory).glob("*.deb")), PEERS], check=True)
    return program


@contextmanager
def peer_serving(package: str = "prometheus") -> Iterator[tuple[int, int, Path]]:
    """The process id, port and data of an empty Prometheus or VictoriaMetrics."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        flags = [f"-storageDataPath={directory}", f"-httpListenAddr=127.0.0.1:{port}"]
        if package == "prometheus":
            flags = ["--config.file=/dev/null", f"--storage.tsdb.path={directory}", "--web.enable-admin-api"]
            flags += ["--web.enable-remote-write-receiver", f"--web.listen-address=127.0.0.1:{port}"]
        with subprocess.Popen([peer(package), *flags], stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and not _ready(port):
                    time.sleep(0.1)
                yield process.pid, port, Path(directory)
            finally:
                process.terminate()


def _ready(port: int) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(f"http://127.0.0.1:{port}/-/ready", timeout=10).ok
    return False


def cpu_seconds(pid: int) -> float:
    """The CPU time of a process and of all that it has started, whether they have ended or not."""
    return sum(cpu_by_process(pid).values())


def cpu_by_process(pid: int) -> Counter[str]:
    """The same, by the name that `ps` shows. A process that has ended counts for its parent."""
    found = Counter[str]()
    for process in _family(pid):
        with suppress(psutil.NoSuchProcess):
            times, name = process.cpu_times(), "main" if process.pid == pid else " ".join(process.cmdline()).strip()
            found[name] += times.user + times.system + times.children_user + times.children_system
    return found


def database_cpu_seconds(db: Database) -> float:
    """The CPU time of all the PostgreSQL server's processes, which must be on this machine. It is 0 for SQLite."""
    if db.sqlite:
        return 0
    with db.read() as conn:
        return cpu_seconds(psutil.Process(conn.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()).ppid())


def peak_memory_mb(pid: int) -> float:
    """The memory of a process and its children, if each were at its peak. Pages that they share count once."""
    total = 0
    for process in _family(pid):
        peak = 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        now = process.memory_full_info()
        total += peak - now.rss + now.pss
    return total / 2**20


def _family(pid: int) -> list[psutil.Process]:
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]
