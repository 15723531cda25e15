import json

import pytest

from joulebook_collector.journal import Journal
from joulebook_collector.settings import SetupError
from joulebook_collector.spool import Spool

from .test_batches import reading


def queued(spool):
    return [json.loads(path.read_text())["t"] for path in spool.waiting()]


@pytest.fixture
def spool(tmp_path):
    return Spool(tmp_path, 2**20)


@pytest.fixture
def reopen(tmp_path, spool):
    """Opens the journal as a new process would."""
    opened = []

    def reopen():
        if opened:
            opened.pop().close()
        opened.append(Journal(tmp_path / "journal", "n1", spool))
        return opened[0]

    yield reopen
    opened.pop().close()


def test_a_full_spool_drops_the_refused_and_then_the_oldest(tmp_path, caplog):
    spool = Spool(tmp_path, 3_500_000)
    batches = [{"t": [t - 1, t], "padding": "x" * 1_000_000} for t in (9, 10, 11, 12, 13)]
    for batch in batches[:3]:
        spool.add(batch)
    spool.set_aside(spool.waiting()[2])
    spool.add(batches[3])
    assert (queued(spool), list((tmp_path / "refused").iterdir())) == ([[8, 9], [9, 10], [11, 12]], [])
    spool.add(batches[4])
    assert queued(spool) == [[9, 10], [11, 12], [12, 13]]
    assert caplog.text.count("the spool is full") == 2


def test_each_batch_repeats_the_last_instant_of_the_one_before(spool, reopen):
    journal = reopen()
    for t in range(0, 50, 10):
        journal.append(reading(t, t))
        if t % 20 == 0:
            journal.seal()
    assert queued(spool) == [[0, 10, 20], [20, 30, 40]]
    assert reopen().last_t == 40


def test_a_torn_line_costs_only_itself(tmp_path, spool, reopen):
    reopen().append(reading(0, 0))
    with (tmp_path / "journal").open("ab") as file:
        file.write(b"\n" + reading(10, 1).encode()[:20] + b"\0\0\xff")
    reopen().append(reading(20, 2))
    reopen().seal()
    assert queued(spool) == [[0, 20]]


def test_a_crash_while_sealing_makes_no_second_batch(tmp_path, spool, reopen):
    journal = reopen()
    journal.append(reading(0, 0)), journal.append(reading(10, 1))
    unsealed = (tmp_path / "journal").read_bytes()
    journal.seal()
    (tmp_path / "journal").write_bytes(unsealed)
    reopen().seal()
    assert queued(spool) == [[0, 10]]


def test_readings_wait_for_a_disk_that_fails(tmp_path, spool, reopen):
    journal = reopen()
    journal.append(reading(0, 0)), journal.append(reading(10, 1))
    (tmp_path / "queue").rmdir()
    with pytest.raises(FileNotFoundError):
        journal.seal()
    (tmp_path / "queue").mkdir()
    journal.append(reading(20, 2))
    journal.seal()
    assert queued(spool) == [[0, 10, 20]]


def test_two_collectors_cannot_share_a_spool(tmp_path, spool, reopen):
    reopen()
    with pytest.raises(SetupError, match="another collector"):
        Journal(tmp_path / "journal", "n1", spool)
