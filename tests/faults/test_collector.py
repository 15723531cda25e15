"""The real collector fails in front of the real API: the bill is what the node's card counted."""

import time

import pytest

from tests.collector.fake_node import FakeNode, write
from tests.collector.harness import CollectorProcess
from tests.databases import ROUNDS, only_on
from tests.faults.processes import eventually
from tests.harness import T0, joules, record

pytestmark = only_on("sqlite")


class Node:
    """It runs one job after another on its one card, which draws nothing between them."""

    def __init__(self, books, directory, random):
        books.apply(machine={"gpus": 1, "gpu_idle_w": 0, "gpu_tdp_w": 400})
        self._books, self._random, self.hardware = books, random, FakeNode(directory / "root")
        self._card, self.token = self.hardware.add_gpu(), books.token("node", "n1")
        self.collector = CollectorProcess(directory, books.url, self.hardware.root, self.hardware.env)
        self.collector.token_file.write_text(self.token)
        self._records, self.drawn_j = [], {}

    def run_job(self):
        job, start = str(len(self._records) + 1), time.time()
        self.collector.prolog(job, gpus="0")
        self.drawn_j[job] = self._random.randint(100, 1000)
        self._card.add(self.drawn_j[job])
        self.collector.epilog(job, gpus="0")
        self._records.append(record(job, start - T0, time.time() - T0, gpus=1))
        return job

    def spooled(self, directory="*"):
        return sorted(self.collector.spool.glob(f"{directory}/*.json"))

    def flush(self):
        """A start sends at once, whatever pause the failures had earned."""
        self.collector.stop()
        self.collector.start()
        eventually(lambda: not self.spooled("queue") + self.spooled("held"))

    def charged_j(self):
        self._books.record(*self._records)
        self._books.runs()
        return {job: self._books.json("explain", job)["parts"][0]["gpu_j"] for job in self.drawn_j}

    def check(self, lost=()):
        """A job whose readings are lost is estimated: at most the card's TDP for the moment that it ran."""
        charged_j = self.charged_j()
        for job in lost:
            assert charged_j.pop(job) > 0
        # A hook's moment is known to the millisecond, and the rest of a job's logged time may be estimated.
        assert charged_j == {job: joules(self.drawn_j[job]) for job in charged_j}
        assert self._books.node()["meter_j"] == sum(self.drawn_j[job] for job in charged_j)


@pytest.fixture
def node(books, tmp_path, random):
    node = Node(books, tmp_path, random)
    yield node
    node.collector.kill()
    print(node.collector.log_file.read_text())


def test_the_collector_is_killed_while_it_seals_and_sends(node, random):
    for _ in range(5 * ROUNDS):
        node.collector.start()
        for _ in range(random.randint(1, 2)):
            node.run_job()
        time.sleep(random.uniform(0, 0.03))
        node.collector.kill()
    node.collector.start()
    node.flush()
    node.check()


def test_a_torn_file_costs_only_its_own_readings(node, books, random):
    collector = node.collector
    collector.start()
    node.run_job()
    eventually(lambda: books.json("settle") and books.json("meters") and not node.spooled())
    collector.token_file.write_text("jb_revoked")
    jobs = [node.run_job() for _ in range(5)]
    eventually(lambda: len(node.spooled()) == len(jobs))
    collector.kill()

    _, cut, zeroed, emptied, _ = node.spooled()
    for path in (cut, collector.spool / "journal", collector.spool / "clock.json", collector.run_dir / "jobs.json"):
        content = path.read_bytes()
        path.write_bytes(content[: random.randrange(2, len(content) - 1)])
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    emptied.write_bytes(b"")

    collector.token_file.write_text(node.token)
    collector.start()
    node.run_job()
    node.flush()
    assert [path.name for path in node.spooled("refused")] == [cut.name, zeroed.name, emptied.name]
    node.check(lost=jobs[1:4])


def test_readings_wait_in_memory_while_the_node_s_disk_is_full(node, disk):
    collector = node.collector
    collector.options += ["--spool", disk.path]
    collector.spool = disk.path
    collector.start()
    for _ in range(ROUNDS):
        node.run_job()
        with disk.full(collector.process):
            for _ in range(3):
                node.run_job()
        node.run_job()
    node.flush()
    node.check()


@pytest.mark.parametrize("wrong_s", [5 * 3600, -5 * 3600])
def test_a_node_whose_clock_is_hours_off_is_estimated_until_it_is_set(node, books, wrong_s):
    offset = node.hardware.root / "clock"
    write(offset, wrong_s)
    with (node.hardware.root / "python/sitecustomize.py").open("a") as file:
        file.write("import pathlib, time\n")
        file.write(f"time.time = lambda true=time.time: true() + float(pathlib.Path({str(offset)!r}).read_text())\n")
    node.collector.start()
    node.run_job(), node.run_job()
    eventually(lambda: "holding readings back" in node.collector.log_file.read_text())
    node.charged_j()
    assert ({run["quality"] for run in books.json("jobs")}, books.json("meters")) == ({"estimated"}, [])

    write(offset, 0)
    node.run_job()
    node.flush()
    node.check()
