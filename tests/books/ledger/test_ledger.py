"""Charged once, corrected by differences, and drawn from the right grants."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import permutations
from math import factorial

import pytest
from sqlalchemy.exc import DatabaseError

from joulebook.books.settlement import verify
from tests.harness import KWH, T0, batch, iso, joules, meter, record

H, DAY = 3600, 86400
ENERGY = [{"method": "energy"}]


def entries(books, job=1):
    books.runs()
    return [(entry["kind"], entry["amount"], entry["unit"]) for entry in books.json("explain", job)["entries"]]


def kwh(books, project="physics"):
    books.runs()
    return books.json("balance", project)["kWh"]


def test_a_late_intensity_posts_one_correction(books):
    books.apply(site={"intensity_g_per_kwh": 400}, tariffs=[{"method": "cba"}])
    books.import_jobs(record(1, 0, H, energy_j=2 * KWH))
    for _ in range(2):
        books.import_grid((0, H, 250))
    assert entries(books) == [("charge", 800, "gCO2e"), ("correction", -300, "gCO2e")]


def test_late_readings_post_the_difference(books):
    books.apply(tariffs=ENERGY)
    books.import_jobs(record(1, 0, H, cores=64))
    books.send(batch([0, H], meter("node", [0, 0.4 * KWH])))
    assert entries(books) == [("charge", 0.64, "kWh"), ("correction", -0.24, "kWh")]
    assert books.json("report")["total"]["runs"] == 1


def test_a_repeated_record_is_charged_once(books):
    books.apply(tariffs=ENERGY)
    one = record(1, 0, H, energy_j=KWH)
    assert books.import_jobs(one, one)["stored"] == 1
    assert books.import_jobs(one)["stored"] == 0
    books.record(one, record(1, 0, None), record(1, 0, H))  # nor do poorer records take from it
    assert entries(books) == [("charge", 1, "kWh")]


def test_writers_at_the_same_time_charge_once(books):
    books.apply(tariffs=ENERGY)
    books.send(batch([0, H], meter("node", [0, 0.4 * KWH])))

    def write(_):
        books.record(record(1, 0, H, cores=64))
        books.post("settle", None)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    assert books.json("report")["total"]["charges"] == {"kWh": 0.4}
    assert [kind for kind, _, _ in entries(books)].count("charge") == 1


def test_the_later_revision_wins_whenever_it_arrives(books):
    books.apply(tariffs=ENERGY)
    books.record(record(1, 0, H, energy_j=2 * KWH, revised_at=iso(3 * H)))
    books.record(record(1, 0, H, energy_j=KWH, revised_at=iso(2 * H)))
    assert entries(books) == [("charge", 2, "kWh")]


def test_a_revision_moves_a_run_to_another_project_and_month(books):
    books.apply(tariffs=ENERGY)
    books.import_jobs(record(1, -2 * H, -H, energy_j=KWH))
    books.import_jobs(record(1, -2 * H, H, energy_j=3 * KWH, project="biology"))
    assert [amount for _, amount, _ in entries(books)] == [1, -1, 3]
    for by, name in ("project", "biology"), ("month", "2026-01"):
        assert [(row[by], row["runs"], row["charges"]) for row in books.json("report", "--by", by)["rows"]] == [
            (name, 1, {"kWh": 3})
        ]


@pytest.mark.parametrize("start", [-100, 100])
def test_two_runs_of_a_job_at_one_time_are_never_both_charged(books, start):
    books.apply()
    books.import_jobs(record(1, 0, H))
    for rows in [record(1, start, H, user="ben")], [record(2, 0, H), record(2, start, H)]:
        assert "has another run at that time" in books.run("import", "jobs", books.csv(*rows)).err
    assert (books.runs()["1"]["user"], books.json("report")["total"]["runs"]) == ("ada", 2)


@pytest.mark.parametrize(
    ("versions", "hours", "energy_j"),
    [
        ([(0, H, None), (H / 2, H, None)], 0.5, 40 * H),  # another start
        ([(0, H / 2, None), (H / 2, H, None), (0, H, None)], 1, 80 * H),  # one run after all
        ([(0, H, 100), (0, H, 200), (0, H, None)], 1, 200),  # the last lacks what the others had
    ],
)
def test_revisions_end_the_same_in_every_order(books, versions, hours, energy_j):
    books.apply()
    revisions = [
        (start, end, {"energy_j": j, "revised_at": iso(DAY + k)}) for k, (start, end, j) in enumerate(versions)
    ]
    for job, order in enumerate(permutations(revisions)):
        for start, end, fields in order:
            books.record(record(job, start, end, **fields))
    count = len(books.runs())
    assert [(run["core_hours"], run["energy_j"]) for run in books.json("jobs")] == [
        (8 * hours, joules(energy_j))
    ] * count
    assert (books.json("report")["total"]["runs"], count) == (factorial(len(versions)),) * 2


def test_a_grant_made_while_a_correction_waits_keeps_the_balance_right(books):
    books.apply(tariffs=ENERGY)
    books.ok("grant", "physics", 100, "kWh", "--from", "2025-12-01")
    books.send(batch([0, H], meter("node", [0, KWH])))
    books.import_jobs(record(1, 0, H, cores=64))
    books.record(record(1, 0, H, cores=64, project="biology"))
    books.ok("grant", "physics", 10, "kWh", "--from", "2025-12-15")
    assert kwh(books)["available"] == 110


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"elapsed_s": 4 * H}, "elapsed: expected no more"),
        ({"gpus": 1e6, "start": iso(-900 * DAY)}, "gpus: no machine gives"),
        ({"nodes": "n[1-99999]", "start": iso(-900 * DAY)}, "nodes: no machine gives"),
        ({"nodes": "n[1-60000],m[1-60000]"}, "at most 100,000 nodes"),
        ({"nodes": "\ud800"}, "nodes: "),
        ({"start": "2062-03-01T10:00Z", "end": "2062-03-01T11:00Z"}, "is the year right?"),
        ({"revised_at": "9999-01-01T00:00Z"}, "revised_at: expected a time that has come"),
    ],
)
def test_a_record_that_cannot_be_true_is_refused(books, fields, message):
    books.apply()
    assert message in books.http("POST", "runs", json={"runs": [record(1, 0, H) | fields]}).json()["detail"]


def test_a_running_record_gives_way_to_a_later_attempt(books):
    books.apply()
    books.record(record(1, 0, None))
    books.record(record(1, 60, H))
    books.record(record(1, 0, None))
    assert [run["run_id"] for run in books.json("jobs")] == [f"vega:1:{T0 + 60}"]


def test_a_run_belongs_to_the_local_day_on_which_it_ends(books):
    books.apply(site={"timezone": "America/New_York"})
    books.import_jobs(record(1, 0, 5 * H - 1), record(2, 0, 5 * H), record(3, 0, None))
    assert [row["day"] for row in books.json("report", "--by", "day")["rows"]] == ["2025-12-31", "2026-01-01"]
    assert [run["job_id"] for run in books.json("jobs", "--to", "2025-12-31")] == ["1"]
    assert [run["job_id"] for run in books.json("jobs", "--from", "2026-01-01")] == ["2", "3"]
    assert books.json("report", "--from", "2026-01-01", "--to", "2026-01-01")["total"]["runs"] == 1


def test_a_grant_starts_now_so_last_year_does_not_spend_it(books):
    books.apply(tariffs=ENERGY)
    books.ok("grant", "physics", 100, "kwh")
    ended = datetime.now(UTC) + timedelta(seconds=1)
    books.import_jobs(
        record(1, 0, H, energy_j=KWH),
        record(2, ended.timestamp() - T0 - H, ended.timestamp() - T0, energy_j=60 * KWH),
    )
    assert kwh(books) == {"granted": 100, "charged": 60, "held": 0, "available": 40}


@pytest.mark.parametrize("grants_first", [True, False])
def test_runs_draw_on_the_grants_that_were_valid_when_they_ended(books, grants_first):
    books.apply(tariffs=ENERGY)

    def grant():
        books.ok("grant", "physics", 100, "kWh", "--from", "2026-01-01")
        books.ok("grant", "physics", 10, "kWh", "--from", "2026-01-01", "--until", "2026-01-31")

    def run():
        books.import_jobs(record(1, 0, 31 * DAY - 1, energy_j=14 * KWH), record(2, 0, 31 * DAY, energy_j=5 * KWH))

    for step in (grant, run) if grants_first else (run, grant):
        step()
    assert kwh(books)["available"] == 100 - 4 - 5
    # A refund returns to where it was drawn: what January's grant gets back has expired with it.
    books.import_jobs(record(1, 0, 31 * DAY - 1, energy_j=2 * KWH))
    assert kwh(books)["available"] == 100 - 5


def test_a_charge_may_overdraw_and_units_are_never_added(books):
    books.apply(tariffs=ENERGY)
    for amount, unit in (1, "kWh"), (500, "gCO2e"):
        books.ok("grant", "physics", amount, unit, "--from", "2026-01-01")
    books.import_jobs(record(1, 0, H, energy_j=3 * KWH))
    assert {unit: row["available"] for unit, row in books.json("balance", "physics").items()} == {
        "kWh": -2,
        "gCO2e": 500,
    }


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["ten", "kWh"], "amount: Input should be a valid decimal"),
        (["0", "kWh"], "amount: Input should be greater than 0"),
        (["1e15", "kWh"], "amount: expected"),
        (["1", "joules"], "unit: expected one of EBA-kWh"),
        (["1", "kWh", "--until", "2020-01-01"], "until: expected"),
        (["1", "gCO2e", "--enforce"], "are charged in kWh"),
    ],
)
def test_a_bad_grant_leaves_nothing_behind(books, args, message):
    books.apply(tariffs=ENERGY)
    assert message in books.run("grant", "physics", *args).err
    assert "there is no project" in books.run("balance", "physics").err


@pytest.mark.parametrize(
    "statement",
    ["UPDATE entries SET amount = 0", "DELETE FROM entries", "UPDATE terms SET factor = 0", "DELETE FROM run_measures"],
)
def test_the_database_keeps_the_ledger_append_only(books, statement):
    books.apply()
    books.import_jobs(record(1, 0, H))
    with pytest.raises(DatabaseError, match="append-only"), books.db.write() as conn:
        conn.exec_driver_sql(statement)


@pytest.mark.parametrize(
    ("tampering", "finding"),
    [
        ("UPDATE hours SET site_mj = site_mj + 1", "is not the"),
        ("DELETE FROM batches", "is not the"),
        ("DELETE FROM profiles", "attributed otherwise"),
        ("UPDATE runs SET cores = 4", "do not add up"),
        ("DELETE FROM runs", "belongs to no finished run"),
        ("UPDATE definitions SET spec = replace(spec, '\"pue\":1.0', '\"pue\":2.0')", "does not follow from"),
        ("UPDATE daily SET amount = amount + 1", "totals for 2026-01-01"),
        ("UPDATE rollups SET amount = amount + 1", "totals from 2026-01-01"),
        ("UPDATE cluster_hours SET site_mj = site_mj + 1", "total of cluster vega"),
        ("UPDATE spending SET amount = amount + 1", "kWh balance of project physics"),
    ],
)
def test_verify_finds_tampering(books, tampering, finding):
    books.apply(tariffs=ENERGY)
    books.ok("grant", "physics", 1, "kWh", "--from", "2026-01-01")
    books.send(batch([0, H], meter("node", [0, 0.4 * KWH])))
    books.import_jobs(record(1, 0, H))
    assert books.json("verify")["ok"]
    with books.db.write() as conn:
        conn.exec_driver_sql(tampering)
    result = books.run("verify")
    assert result.status == 1
    assert finding in result.out


def test_verify_checks_every_portion_of_runs(books, monkeypatch):
    monkeypatch.setattr(verify, "RUNS_AT_ONCE", 2)
    books.apply(tariffs=ENERGY)
    books.import_jobs(*(record(job, job * H, job * H + H) for job in range(1, 7)))
    with books.db.write() as conn:
        conn.exec_driver_sql("UPDATE runs SET cores = 4")
    found = [problem.split(":")[1] for problem in books.run("verify").out.splitlines() if "do not add up" in problem]
    assert found == ["1", "2", "3", "4", "5", "6"]


def test_a_charge_is_explained_after_its_readings_are_gone(books):
    books.apply()
    books.send(batch([0, H], meter("node", [0, 0.4 * KWH])))
    books.import_jobs(record(1, 0, H, cores=64))
    with books.db.write() as conn:
        for table in ("batches", "hours", "profiles"):
            conn.exec_driver_sql(f"DELETE FROM {table}")
    (part,) = books.json("explain", 1)["parts"]
    assert (part["cpu_j"], part["idle_j"], part["metered_share"]) == joules((0.4 * KWH, 0.16 * KWH, 1))
