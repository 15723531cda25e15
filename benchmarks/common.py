"""What the service's benchmarks share: a site, its server, the peers, and CPU time."""

import asyncio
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
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests
from sqlalchemy import create_engine, make_url

from joulebook.books.access.caller import operator
from joulebook.books.access.tables import tokens
from joulebook.books.access.tokens import digest, new_secret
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


@dataclass(frozen=True)
class Release:
    """A Joulebook to measure: this one, or another that is installed somewhere."""

    command: list[str]

    @classmethod
    def at(cls, program: str) -> "Release":
        return cls(["env", "--unset=PYTHONPATH", program])

    def __str__(self) -> str:
        return "this release" if self is OURS else self.command[-1]

    def run(self, db: Database | Path, *args: object) -> None:
        subprocess.run([*self.command, *map(str, args)], env=_acting_on(db), check=True, stdout=subprocess.DEVNULL)

    @contextmanager
    def copy_of(self, file: Path) -> Iterator[Database]:
        """Copy a SQLite file's books: beside it, or to the PostgreSQL server that BENCH_DB names."""
        with tempfile.TemporaryDirectory(dir=file.parent) as directory, ExitStack() as stack:
            server = os.environ.get("BENCH_DB")
            db = Database(stack.enter_context(_postgres(server)) if server else shutil.copy(file, directory))
            stack.callback(db.engine.dispose)
            if server:
                self.run(db, "restore", file)
            os.sync()  # or the first commits would wait for the copy to reach the disk
            yield db

    @contextmanager
    def serving(self, db: Database | None, worker: bool) -> Iterator[tuple[int, int]]:
        """The process id and port of a service. With no `db`, it serves that of `new_site`."""
        command = [*self.command, "serve", "--port=0", "--log-level=warning", *([] if worker else ["--settle-every=0"])]
        with subprocess.Popen(command, env=db and _acting_on(db), stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                port = int(server.stdout.readline().rpartition(":")[2])
                requests.get(f"http://127.0.0.1:{port}/healthz", timeout=60).raise_for_status()
                yield server.pid, port
            finally:
                server.terminate()


OURS = Release(COMMAND)


def _acting_on(db: Database | Path) -> dict[str, str]:
    url = str(db) if isinstance(db, Path) else db.url.render_as_string(hide_password=False)
    return os.environ | {"JOULEBOOK_DB": url}


def serving(worker: bool = False) -> AbstractContextManager[tuple[int, int]]:
    """The process id and port of this release's service, on the site of `new_site`."""
    return OURS.serving(None, worker)


def new_tokens(db: Database, roles: dict[str, str]) -> dict[str, str]:
    """Make a token for each name, with its role, in one transaction. Return the secrets."""
    secrets = {name: new_secret() for name in roles}
    rows = [
        {"name": name, "role": role, "cluster": None if role == "admin" else "vega", "digest": digest(secrets[name])}
        for name, role in roles.items()
    ]
    with db.append() as conn:
        conn.execute(tokens.insert().values(created_by="benchmark", created_at=0), rows)
    return secrets


def request(path: str, headers: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


async def post(port: int, path: str, token: str, body: bytes) -> float:
    """Send a request on a new connection, as the collector and Slurm's plugin do. Return the seconds that it took."""
    began = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    headers = f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\nConnection: close"
    writer.write(request(f"/v1/{path}", headers, body))
    if not (reply := await reader.read()).startswith(b"HTTP/1.1 20"):
        raise RuntimeError(reply)
    writer.close()
    return time.perf_counter() - began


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
