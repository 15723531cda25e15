"""Databases behind PgBouncer, and on a network file system."""

import os
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest
from sqlalchemy import make_url

from joulebook.db import tuning
from tests.collector.harness import wait_for
from tests.databases import only_on
from tests.harness import KWH, Books, batch, meter, record


def charge_some_jobs(books):
    books.apply(tariffs=[{"method": "energy"}])
    for job in range(8):
        books.ok("grant", "physics", "10", "kWh", "--from", "2026-01-01")
        books.import_jobs(record(job, 0, 3600, energy_j=0.1 * KWH, nodes=f"n{job}"))
        books.send(batch([0, 60], meter("node", [0, 12_000]), node=f"idle{job}"))
    assert len(books.runs()) == 8
    balance = books.json("balance", "physics")["kWh"]
    assert (balance["granted"], balance["charged"]) == (80, pytest.approx(0.8))


@pytest.fixture
def pooled_url(books, tmp_path):
    """The same database through PgBouncer in transaction mode."""
    if not (program := shutil.which("pgbouncer")):
        pytest.skip("needs pgbouncer on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = make_url(books.db_url), tmp_path / "pgbouncer.log"
    server = url.translate_connect_args(username="user", database="dbname")
    settings = [
        *("[databases]", "books = " + " ".join(f"{key}={value}" for key, value in server.items())),
        *("[pgbouncer]", "pool_mode = transaction", "auth_type = any"),
        *("listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir ="),
    ]
    not_root = ["--user=nobody"] if os.getuid() == 0 else []
    command = [program, *not_root, books.file("\n".join(settings), "pgbouncer.ini")]
    with log.open("w") as out, subprocess.Popen(command, stderr=out) as pooler:
        try:
            wait_for(lambda: "process up" in log.read_text(), timeout_s=30)
            yield f"postgresql://{url.username}@127.0.0.1:{port}/books"
        finally:
            pooler.kill()


@only_on("postgresql")
def test_the_books_work_through_pgbouncer(pooled_url, tmp_path):
    with closing(Books(pooled_url, tmp_path)) as books, closing(Books(pooled_url, tmp_path)) as other:
        # The driver prepares a statement on its sixth use, and both clients would give theirs the same name.
        for client in [books, other] * 8:
            with client.db.write() as conn:
                conn.exec_driver_sql("SELECT 1")
        charge_some_jobs(books)
        assert len(other.json("jobs")) == 8


@only_on("postgresql")
def test_a_direct_connection_still_prepares_statements(books):
    with books.db.read() as conn:
        for _ in range(8):
            conn.exec_driver_sql("SELECT 1")
        assert conn.exec_driver_sql("SELECT count(*) FROM pg_prepared_statements").scalar() == 1


@only_on("sqlite")
@pytest.mark.parametrize(("file_system", "wal"), [("ext4", True), ("nfs4", False), ("fuse.sshfs", False)])
def test_sqlite_has_no_write_ahead_log_on_a_shared_file_system(books, monkeypatch, file_system, wal):
    """The database starts with one, as it would if an earlier release had made it."""
    books.db.engine.dispose()
    device = os.stat(path := books.db.url.database).st_dev
    mounts = [
        "21 1 4095:1 / /other rw,relatime shared:1 - nfs filer:/other rw",
        rf"36 21 {os.major(device)}:{os.minor(device)} / /my\040home rw shared:7 - {file_system} filer:/home rw",
    ]
    monkeypatch.setattr(tuning, "MOUNTS", books.file("\n".join(mounts) + "\n", "mountinfo"))
    charge_some_jobs(books)
    with closing(sqlite3.connect(path)) as connection:
        assert (connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)) == wal
