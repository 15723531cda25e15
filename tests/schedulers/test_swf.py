"""The Standard Workload Format."""

import pytest

from tests.databases import briefly_on
from tests.harness import T0, iso, joules

pytestmark = briefly_on("sqlite")
HEADER = f"; Version: 2.2\n; UnixStartTime: {T0}\n;\n"
JOB = "1  100  20 3600  8  1800 -1 16 7200 -1 1 7 3 -1 2 -1 -1 -1\n"


def test_a_job_starts_after_its_wait_and_its_cpu_time_is_a_processors(books):
    books.apply()
    books.ok("import", "jobs", books.file(HEADER + JOB))
    run = books.runs()["1"]
    assert (run["start"], run["end"], run["user"], run["project"]) == (iso(120), iso(3720), "7", "3")
    assert run["energy_j"] == joules((20 + 4 * 7.5) * 3600)


def test_unknown_values_parts_of_a_job_and_joined_logs(books):
    books.apply()
    log = f"""{HEADER}
2 0 -1 3600 -1 -1 -1 16 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1
3 0 50   -1 -1 -1 -1 16 -1 -1  5  7  3 -1 -1 -1 -1 -1
4 0  0 3600  2 -1 -1 -1 -1 -1  1  7  3 -1 -1 -1 -1 -1
4 0  0 1800  2 -1 -1 -1 -1 -1  2  7  3 -1 -1 -1 -1 -1
4 -1 9 1800  2 -1 -1 -1 -1 -1  3  7  3 -1 -1 -1 -1 -1
; UnixStartTime: {T0 + 1000}
{JOB}"""
    books.ok("import", "jobs", books.file(log))
    runs = books.runs()
    assert {job: run["core_hours"] for job, run in runs.items()} == {"1": 8, "2": 16, "3": 0, "4": 2}
    assert (runs["1"]["start"], runs["2"]["project"]) == (iso(1120), "unassigned")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" -1 -1 -1", "", "expected 18 fields, got 15"),
        ("3600", "long", "run_time: expected a number, got 'long'"),
        ("3600", "-5", "run_time: expected 0 or more"),
        ("100", "-1", "submit: expected seconds after UnixStartTime"),
        ("100", "1e30", "start: expected a time between"),
    ],
)
def test_a_bad_line_is_listed_and_the_good_one_kept(books, old, new, message):
    books.apply()
    result = books.run("import", "jobs", books.file(HEADER + JOB + "2" + JOB[1:].replace(old, new)))
    assert (result.status, list(books.runs())) == (1, ["1"])
    assert f":5: {message}" in result.err


def test_times_need_an_origin(books):
    books.apply()
    assert "line 1: expected a line such as '; UnixStartTime" in books.run("import", "jobs", books.file(JOB)).err
