"""The sync against a script of Slurm's answers, for what a sandbox cannot be made to do: days pass, and records lag."""

import re
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulebook.interfaces.cli.sync import ConnectedBooks
from joulebook.interfaces.operations import routes
from joulebook.schedulers.slurm import commands, follow, squeue
from joulebook.schedulers.slurm.sync import Sync
from joulebook.support.errors import JoulebookError
from tests.harness import MACHINE, T0, record, toml

H, DAY = 3600, 86400
OTHER = toml("[machine.other]", MACHINE | {"nodes": "o1"})


class Slurm:
    """`queue` is what slurmctld has, and `log` what slurmdbd has. Times are seconds after T0."""

    def __init__(self):
        self.now, self.queue, self.log, self.windows, self.down = 0, {}, {}, [], set()

    def job(self, job, start, end=None, **fields):
        self.log[job, start] = {
            **dict.fromkeys(["JobID", "JobIDRaw"], job),
            **dict.fromkeys(["Submit", "Start"], T0 + start),
            "User": "ada",
            "Account": "physics",
            "Partition": "main",
            "NodeList": "n1",
            "AllocTRES": "cpu=8,node=1",
            "State": "COMPLETED" if end else "RUNNING",
            "End": T0 + end if end else "Unknown",
            "ElapsedRaw": (end or self.now) - start,
            **fields,
        }

    def enqueue(self, job, **fields):
        self.queue[job] = {"JobID": job, "SubmitTime": T0 + self.now, "UserName": "ada", "Account": "physics"}
        self.queue[job] |= {"Partition": "main", "TimeLimit": "1:00:00", "tres-alloc": "cpu=8,node=1", **fields}

    def __call__(self, name, *words):
        options = dict(word.partition("=")[::2] for word in words)
        if name in self.down:
            raise JoulebookError(f"{name} failed")
        if name == "scontrol":
            return "ClusterName = vega\nSlurmUser = slurm(64030)\n"
        if name == "sacctmgr":
            return "Operator\n"
        if name == "squeue":
            fields = [field.split(":") for field in options["--Format"].split(",")]
            return "".join("".join(f"{row.get(f, '')}{end}" for f, end in fields) + "\n" for row in self.queue.values())
        since, until = (
            datetime.fromisoformat(words[words.index(flag) + 1]).replace(tzinfo=UTC).timestamp()
            for flag in ("-S", "-E")
        )
        self.windows.append(until - since)
        rows = [r for r in self.log.values() if r["Start"] <= until and (r["End"] == "Unknown" or r["End"] >= since)]
        rows = [row for row in rows if "--jobs" not in options or str(row["JobID"]) in options["--jobs"].split(",")]
        fields, end = options["--format"].split(","), options["--delimiter"]
        return "".join("".join(f"{row.get(field, '')}{end}" for field in fields) + "\n" for row in rows)


@pytest.fixture
def slurm(monkeypatch):
    slurm = Slurm()
    monkeypatch.setattr(commands, "run", slurm)
    monkeypatch.setattr(follow, "time", SimpleNamespace(time=lambda: T0 + slurm.now))
    return slurm


@pytest.fixture
def site(books, slurm, tmp_path, monkeypatch):
    """Physics pays by the core-hour, so that a queued job of 8 cores for an hour holds 8."""
    books.apply(machine={"nodes": "n1", "partitions": ["main"]}, tariffs=[{"method": "runtime"}], more=OTHER)
    books.ok("grant", "physics", 10**6, "core-h", "--enforce", "--from", "2026-01-01")
    site = SimpleNamespace(calls=[], fails=lambda operation: False)

    def call(endpoint, *file, **fields):
        operation = next(name for name, known in routes.ALL.items() if known is endpoint)
        if site.fails(operation):
            raise JoulebookError("no answer")
        site.calls.append(operation)
        return books.call(operation, *file, **fields)

    monkeypatch.setattr("joulebook.interfaces.cli.sync.call", call)
    site.start = lambda state="state": Sync(ConnectedBooks(), None, tmp_path / state, None, mirror=False)
    site.charges = lambda: {run["run_id"].split(":", 1)[1]: run["charge"] for run in books.json("jobs")}
    site.charged = lambda: sorted(int(job.split(":")[0]) for job, charge in site.charges().items() if charge)
    site.held = lambda: books.json("balance", "physics")["core-h"]["held"]
    return site


def test_a_job_stays_held_until_its_late_record_comes(slurm, site):
    sync = site.start()
    slurm.enqueue(1)
    slurm.job(1, 0)
    sync.cycle()
    slurm.now = 600
    slurm.job(1, 0)
    sync.cycle()
    assert site.calls.count("import_jobs") == 1  # that it runs on is no news

    # For two days slurmctld cannot reach slurmdbd, which still answers sacct. Job 2 comes and goes unseen.
    del slurm.queue[1]
    for slurm.now in (H, 2 * H, DAY, 2 * DAY):
        sync.cycle()
        assert (site.held(), site.charged()) == (8, [])
    slurm.job(1, 0, State="COMPLETED")  # as a real slurmdbd shows it for a while
    sync.cycle()
    assert (site.held(), sync.follower.refused) == (8, 0)
    slurm.job(1, 0, 1800)
    slurm.job(2, 2000, 2900)
    sync.cycle()
    assert (site.held(), site.charges()) == (0, {f"1:{T0}": 4, f"2:{T0 + 2000}": 2})


def test_a_runaway_job_is_not_held_for_ever(slurm, site):
    sync = site.start()
    slurm.enqueue(1)
    slurm.job(1, 0)
    sync.cycle()
    slurm.now, slurm.queue = H, {}
    slurm.job(2, 0, H)
    sync.cycle()
    assert site.held() == 0


def test_a_long_outage_is_walked_in_windows_and_may_be_cut_short(slurm, site):
    slurm.now = H
    slurm.job(1, 0, H)
    site.start().cycle()
    slurm.now = 10 * DAY
    slurm.job(2, H, 9 * DAY)  # in nearly every window
    for day in range(1, 5):
        slurm.job(3, day * DAY, day * DAY + H)  # an id that is used again and again
    site.fails = lambda operation: site.calls.count("import_jobs") == 3 and operation == "import_jobs"
    site.calls.remove("queue")
    with pytest.raises(JoulebookError):
        site.start().cycle()
    assert "queue" not in site.calls

    site.fails = lambda operation: False
    site.start("lost its state").cycle()
    assert site.charged() == [1, 2, 3, 3, 3, 3]
    assert max(slurm.windows) <= 7 * H


def test_a_newer_job_imported_by_hand_hides_no_gap(books, slurm, site):
    site.start().cycle()
    slurm.now = DAY
    slurm.job(1, H, 2 * H)
    books.import_jobs(record(2, 20 * H, 21 * H))
    site.start().cycle()
    assert site.charged() == [1, 2]


def test_an_idle_clusters_window_does_not_grow(slurm, site):
    sync = site.start()
    for slurm.now in (0, DAY, DAY + 30):
        slurm.windows.clear()
        sync.cycle()
    assert sum(slurm.windows) < H


@pytest.mark.parametrize("command", ["squeue", "sacct"])
def test_no_hold_is_freed_when_slurm_fails(slurm, site, command):
    slurm.enqueue(1)
    sync = site.start()
    sync.cycle()
    slurm.queue, slurm.down = {}, {command}
    with pytest.raises(JoulebookError):
        sync.cycle()
    assert site.held() == 8


def test_a_refused_record_is_kept_for_when_the_site_file_has_its_node(books, slurm, site, caplog):
    sync = site.start()
    slurm.now = H
    slurm.job(1, 0, H)
    slurm.job(2, 0, H, NodeList="new1", Partition="new")
    sync.cycle()
    assert site.charged() == [1]
    (command,) = re.findall("run: joulebook (.*)", caplog.text)
    books.apply(machine={"nodes": "n1,new1"}, tariffs=[{"method": "runtime"}], more=OTHER)
    assert books.json(*command.split())["stored"] == 1
    assert site.charged() == [1, 2]


def test_an_account_that_is_free_text_forges_nothing(slurm, site):
    sync = site.start()
    slurm.now = H
    forged = f"x\n7|7|ada|physics|main||COMPLETED|{T0}|{T0}|{T0 + H}|3600|1|cpu=8|n1|||\n"
    slurm.job(1, 0, H, Account=forged)
    slurm.enqueue(2, Account=forged * 3, admin_comment="a\nb|c")
    slurm.enqueue(3)
    sync.cycle()
    assert (site.charged(), site.held()) == ([1], 8)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50), st.integers(1, 9)), min_size=1, max_size=5))
def test_an_arrays_tasks_are_counted(spans):
    ranges = [range(1000 * k + first, 1000 * k + first + more + 1, step) for k, (first, more, step) in enumerate(spans)]
    text = ",".join(
        f"{r.start}-{r.stop - 1}:{r.step}".removesuffix(":1") if len(r) > 1 else str(r.start) for r in ranges
    )
    assert squeue.count_tasks(text) == squeue.count_tasks(f"{text}%4") == sum(map(len, ranges))


def described(slurm, fields):
    slurm.enqueue(1, **fields)
    (group,) = squeue.request(squeue.read())["groups"]
    return group


@pytest.mark.parametrize(
    ("sharing", "exclusive", "whole_nodes"),
    [
        ("OK", "", False),  # before 26.05
        ("NO", "", True),
        ("USER", "", False),
        ("NO", "NO", False),  # from 26.05
        ("NO", "USER", False),
        ("NO", "NODE", True),
        ("NO", "TOPO", True),
    ],
)
def test_only_an_exclusive_job_is_held_as_whole_nodes(slurm, sharing, exclusive, whole_nodes):
    assert described(slurm, {"OverSubscribe": sharing, "Exclusive": exclusive})["exclusive"] is whole_nodes


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({"tres-per-node": "N/A"}, 0),
        ({"tres-per-node": "gres:gpu"}, 3),
        ({"tres-per-node": "gres/gpu:3090:2,gres/gpu:a100,gres/tmp:9,gres/gpumem:9"}, 9),
        ({"tres-per-job": "gres/gpu:a100:5"}, 5),
        ({"tres-per-job": "gres/gpu:8", "tres-per-node": "gres/gpu:2"}, 8),
        ({"tres-per-socket": "gres/gpu:2", "Sockets": "2"}, 12),
        ({"tres-per-socket": "gres/gpu:2", "Sockets": "*"}, 6),
        ({"tres-per-task": "cpu=2,gres/gpu:a100=2", "NumTasks": "7"}, 14),
        ({"tres-per-node": "gres/gpu:1", "tres-alloc": "cpu=24,node=3,gres/gpu=12"}, 12),  # given all the nodes' cards
    ],
)
def test_gpus_are_counted_from_the_request_where_slurm_does_not_account_for_them(slurm, fields, gpus):
    assert described(slurm, {"tres-alloc": "cpu=24,node=3"} | fields)["gpus"] == gpus
