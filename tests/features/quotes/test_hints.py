"""Job names and time limits, from every kind of log."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from joulebook.books.facts.runs.names import clean_name
from joulebook.books.facts.runs.tables import runs
from tests.harness import T0, record

H = 3600
SACCT = f"JobID|User|Account|JobName|Start|End|AllocTRES|{{}}\n1|ada|physics|{{}}|{T0}|{T0 + H}|cpu=8|{{}}\n"
PBS = f"01/01/2026 01:00:00;E;1.s;user=ada jobname={{}} start={T0} end={T0 + H} Resource_List.ncpus=8 {{}}\n"
SWF = f"; UnixStartTime: {T0}\n1 0 0 3600 8 -1 -1 8 {{}} -1 1 1 1 {{}} 1 1 -1 -1\n"


def slurm_json(name, limit):
    job = {"job_id": 1, "user": "ada", "name": name, "time": {"start": T0, "end": T0 + H, "limit": limit}}
    return json.dumps({"jobs": [job | {"tres": {"allocated": [{"type": "cpu", "count": 8}]}}]})


def stored(books):
    with books.db.read() as conn:
        return [tuple(row) for row in conn.execute(select(runs.c.name, runs.c.time_limit_s).order_by(runs.c.id))]


@pytest.mark.parametrize(
    ("log", "name", "limit"),
    [
        (SACCT.format("TimelimitRaw", "a|b", 120), "a|b", 7200),
        (SACCT.format("TimelimitRaw", "x" * 500, "Partition_Limit"), "x" * 64, None),
        (SACCT.format("Timelimit", "\x1b[2J\0é", "1-02:00:00"), "[2J é", 26 * H),
        (PBS.format("sim jobname=x", "Resource_List.walltime=100:00:00"), "sim", 100 * H),
        (PBS.format('"a b"', "Resource_List.walltime=soon"), "a b", None),
        (SWF.format(7200, 12), "12", 7200),
        (slurm_json("sim\n1", {"set": True, "infinite": False, "number": 120}), "sim 1", 7200),
        (slurm_json({"a": 1}, 2**32 - 1), None, None),
    ],
    ids=range(8),
)
def test_logs(books, log, name, limit):
    books.apply()
    books.ok("import", "jobs", books.file(log), "--cluster", "vega")
    assert stored(books) == [(name, limit)]
    assert [(run["name"], run["charge"]) for run in books.json("jobs")] == [(name, 0.08)]


def test_no_name_refuses_or_alters_a_run(books):
    books.apply()
    names = {"\0\ud800\u202e=x\t": "? =x", "é" * 10**5: "é" * 64, "": None, 7: "7", None: None}
    books.record(*(record(k, 0, H, name=name, time_limit_s=0) for k, name in enumerate(names)))
    assert stored(books) == [(name, None) for name in names.values()]
    assert {run["charge"] for run in books.runs().values()} == {0.08}
    reply = books.http("POST", "runs", json={"runs": [record(9, 0, H, time_limit_s=-1)]})
    assert "time_limit_s: expected 0 or more" in reply.json()["detail"]


def test_they_outlast_a_record_that_lacks_them_and_post_nothing(books):
    books.apply()
    for fields in ({}, {"name": "a, b", "time_limit_s": 7200}, {"state": "COMPLETED"}):
        books.import_jobs(record(1, 0, H, **fields))
    assert stored(books) == [("a, b", 7200)]
    assert len(books.json("explain", "1")["entries"]) == 1


@given(st.text(st.characters(), max_size=80))
def test_a_clean_name_is_short_and_printable(text):
    name = clean_name(text)
    assert len(name) <= 64
    assert name == name.strip()
    assert not any(c < " " or c in "\x7f\x85\u2028\u202e" for c in name)
