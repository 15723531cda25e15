"""Writers of a SQLite file get their turns in order, whichever process they are in."""

import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from joulebook.db import turns
from joulebook.support.errors import Unavailable
from tests.collector.harness import wait_for

WRITER = """
import sys
from joulebook.db import turns
turns.PATIENCE_S = 60
queue = turns.Turns(sys.argv[1])
for _ in range(2):
    with queue.take(60), open(sys.argv[2], "a") as order:
        order.write(sys.argv[3])
"""


@pytest.fixture(params=["WAL", "TRUNCATE"])
def file(request, tmp_path):
    with closing(sqlite3.connect(path := str(tmp_path / "books.db"))) as connection:
        connection.executescript(f"PRAGMA journal_mode={request.param}; CREATE TABLE t (x)")
        yield path


def queued(file):
    (journal,) = (path for suffix in ("-wal", "-journal") if (path := Path(file + suffix)).exists())
    return Path("/proc/locks").read_text().count(f":{journal.stat().st_ino} ")


@pytest.fixture
def start_writer(file, tmp_path):
    """Start a process that writes its name twice, and wait until it stands in the queue."""

    def start(name):
        before = queued(file)
        writer = stack.enter_context(subprocess.Popen([sys.executable, "-c", WRITER, file, tmp_path / "order", name]))
        stack.callback(writer.kill)
        wait_for(lambda: queued(file) > before, timeout_s=60)
        return writer

    with ExitStack() as stack:
        yield start


def test_a_writer_that_comes_back_goes_behind_those_who_waited(file, tmp_path, start_writer, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_S", 60)
    queue = turns.Turns(file)
    with queue.take(60):
        first, killed, last = map(start_writer, "abc")
        killed.kill()
    with queue.take(60):
        assert (tmp_path / "order").read_text()[:2] == "ac"
    assert (first.wait(), last.wait()) == (0, 0)


def test_a_writer_that_is_suspended_in_the_queue_is_passed(file, start_writer, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_S", 0.05)
    queue = turns.Turns(file)
    with queue.take(60):
        start_writer("a").send_signal(signal.SIGSTOP)
    with queue.take(60):
        assert queued(file) == 2


def test_threads_keep_their_order_and_one_that_gives_up_leaves_the_queue(file):
    queue, order = turns.Turns(file), []

    def write(name):
        with queue.take(60):
            order.append(name)

    with queue.take(60):
        for name in range(3):
            threading.Thread(target=write, args=[name]).start()
            wait_for(lambda ahead=name + 1: queued(file) > ahead, timeout_s=60)
        with pytest.raises(Unavailable, match="busy"), queue.take(0.01):
            pass
    write("again")
    assert (order, queued(file)) == ([0, 1, 2, "again"], 0)
