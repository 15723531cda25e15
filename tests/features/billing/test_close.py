"""Closing months: statements, their numbers and rounding, and what comes too late."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from sqlalchemy.exc import DBAPIError

from joulebook.books.ledger.tables import closings, statement_lines, statements
from joulebook.features.billing import close as closing
from tests.features.billing.months import DAY, FEB, MAR, PRICED, SOUTH, H, close, export, pick, rows, used, wrong
from tests.harness import KWH, record


def eur(amount):
    return {"EUR": amount}


def test_a_projects_total_is_rounded_once_and_its_cost_centre_adds_those_up(books):
    books.apply(tariffs=[PRICED])
    # Physics owes 3 x 0.503 = 1.509, though each run would round to 0.50. The others owe 0.505 each.
    others = used(4, 2.02, project="biology"), used(5, 2.02, project="chemistry")
    books.import_jobs(*(used(job, 2.012) for job in (1, 2, 3)), *others, used(6, 4, FEB))
    for project in ("biology", "chemistry"):
        books.ok("cost-centre", project, "life")
    assert close(books, "2026-01") == {
        "biology": eur("0.51"),
        "chemistry": eur("0.51"),
        "physics": eur("1.51"),
        "life": eur("1.02"),
    }
    assert close(books, "2026-02") == {"physics": eur("1.00")}
    assert [s["number"] for s in books.json("statements")] == [f"north-00000{k}" for k in range(1, 6)]

    physics, life = (books.json("statements", f"north-00000{k}") for k in (3, 4))
    assert pick(physics["lines"], "runs", "charge", "price", "cost") == [(3, 6.036, "0.25", "1.509")]
    assert (physics["core_hours"], physics["operational_g"]) == (3 * 640, 603.6)
    assert pick(life["projects"], "number") == [("north-000001",), ("north-000002",)]
    assert (life["runs"], life["charges"]) == (2, {"kWh": 4.04})
    assert "Due: 1.51 EUR" in books.ok("statements", "north-000003")
    assert "life" in books.ok("statements", "--cost-centre", "life")
    assert pick(books.json("cost-centre"), "cost_centre") == [("life",), ("life",), (None,)]


def test_what_is_estimated_or_running_is_shown_first_and_a_dry_run_closes_nothing(books):
    books.apply(tariffs=[PRICED])
    # Job 2 has no figure, so it is estimated at 640 W for an hour.
    books.import_jobs(used(1, 1.92), record(2, 0, H, cores=64), record(3, 0, None), record(4, FEB, None))
    seen = books.http("GET", "closings/preview?month=2026-01").json()
    assert pick([seen], "runs", "running", "estimated_j", "estimated_share") == [(2, 1, 0.64 * KWH, 0.25)]
    assert (seen["charges"], seen["refusal"]) == ({"kWh": 2.56}, None)
    text = books.ok("close", "2026-01", "--dry-run")
    for part in ("Still estimated: 640 Wh of 2.56 kWh (25%)", "Still running: 1.", "0.64 EUR"):
        assert part in text
    assert books.json("statements") == []
    assert "issued north-000001." in books.ok("close", "2026-01")
    assert books.http("GET", "closings/preview").json()["month"] == "2026-02"


def test_months_close_in_order_once_and_only_when_they_have_ended(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4), used(2, 2, FEB))
    assert "has not ended" in books.run("close", f"{datetime.now(UTC):%Y-%m}").err
    assert "expected a month such as 2026-03" in books.run("close", "2026-13").err

    first = books.json("close", "2026-02")
    assert "runs from 2026-01 on, and those before 2026-02 are on no statement" in first["notes"][0]
    assert pick(first["statements"], "due") == [(eur("0.50"),)]
    assert books.json("close", "2026-02")["statements"] == first["statements"]
    assert "close 2026-01 first" in books.run("close", "2025-12").err
    assert "the next at north is 2026-03" in books.run("close", "2026-04").err

    books.import_jobs(used(1, 5))  # before billing began
    assert close(books, "2026-03") == {}
    assert pick(rows(books, "2026-01"), "charge", "provisional") == [("5.0", "true")]
    assert [change["action"] for change in books.http("GET", "audit").json()["items"]].count("close") == 2


def test_months_before_billing_began_can_be_closed_later_and_each_kwh_is_billed_once(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4), used(2, 4, FEB), used(3, 4, MAR))
    assert close(books, "2026-03") == {"physics": eur("1.00")}
    books.import_jobs(used(1, 5), used(2, 6, FEB), used(3, 5, MAR))
    assert close(books, "2026-04") == {"physics": eur("0.25")}  # March's correction alone
    books.import_jobs(used(2, 5, FEB), used(3, 3, MAR))
    assert close(books, "2026-02") == {"physics": eur("1.25")}
    books.import_jobs(used(1, 6), used(2, 2, FEB))
    assert close(books, "2026-01") == {"physics": eur("1.50")}
    before = [export(books, f"2026-0{k}").read_bytes() for k in range(1, 5)]

    books.import_jobs(used(1, 2))
    assert books.http("GET", "closings/preview").json()["corrections"] == {"kWh": -4 - 3 - 2}
    assert sorted(pick(rows(books, "2026-05"), "job_id", "charge")) == [("1", "-4.0"), ("2", "-3.0"), ("3", "-2.0")]
    assert close(books, "2026-05") == {"physics": eur("-2.25")}  # which leaves 1.75, for 2 + 2 + 3 kWh
    assert [s["month"][-1] for s in books.json("statements")] == list("34215")
    assert [export(books, f"2026-0{k}").read_bytes() for k in range(1, 5)] == before


def test_later_facts_are_corrections_in_the_next_open_month(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4), used(2, 2), used(3, 3))
    assert close(books, "2026-01") == {"physics": eur("2.25")}
    january = export(books, "2026-01").read_bytes()

    # A revised run, a moved one and a late one.
    books.import_jobs(used(1, 5), used(2, 2, project="biology"), used(4, 6), used(5, 2, FEB))
    assert books.http("GET", "closings/preview").json()["corrections"] == {"kWh": 7}
    expected = [
        ("1", "physics", "1.0", "true"),
        ("2", "biology", "2.0", "true"),
        ("2", "physics", "-2.0", "true"),
        ("4", "physics", "6.0", "true"),
        ("5", "physics", "2.0", "false"),
    ]
    assert sorted(pick(rows(books, "2026-02"), "job_id", "project", "charge", "correction")) == expected
    assert rows(books, "2026-03") == []
    assert close(books, "2026-02") == {"biology": eur("0.50"), "physics": eur("1.75")}
    assert sorted(pick(rows(books, "2026-02"), "job_id", "project", "charge", "correction")) == expected

    books.import_jobs(used(1, 3))
    assert close(books, "2026-03") == {"physics": eur("-0.50")}
    assert export(books, "2026-01").read_bytes() == january


def test_a_waiver_or_a_move_after_the_close_is_credited_at_the_price_that_was_billed(books):
    books.apply(tariffs=[PRICED, PRICED | {"project": "physics", "price": 2}])
    books.import_jobs(used(1, 4), used(2, 2), used(3, 3, project="biology"))
    assert close(books, "2026-01") == {"biology": eur("0.75"), "physics": eur("12.00")}
    books.ok("adjust", 1, "--waive", "--reason", "a bad node")
    books.ok("adjust", 2, "--move", "biology", "--reason", "the wrong account")
    with books.db.write() as conn:
        conn.exec_driver_sql("UPDATE projects SET name = 'renamed' WHERE name = 'physics'")
    assert close(books, "2026-02") == {"biology": eur("0.50"), "renamed": eur("-12.00")}
    lines = books.json("statements", "north-000004")["lines"]
    assert pick(lines, "used", "runs", "charge", "adjusted") == [("2026-01", -1, -6, -4)]


def test_a_run_that_only_changes_hands_is_not_billed_again(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4))
    close(books, "2026-01")
    books.import_jobs(used(1, 4, user="ben"))
    assert (rows(books, "2026-02"), close(books, "2026-02")) == ([], {})
    seen = [rows(books, "2026-01", token=books.token("user", name)) for name in ("ada", "ben")]
    assert [pick(found, "user", "charge") for found in seen] == [[], [("ben", "4.0")]]


def test_a_closed_month_exports_the_same_whatever_changes(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4), used(2, 2))
    books.ok("cost-centre", "physics", "science")
    close(books, "2026-01")
    forms = ["csv", "focus", "html", "parquet"]
    before = [export(books, "2026-01", form).read_bytes() for form in forms]

    books.ok("cost-centre", "physics", "--clear")
    books.import_jobs(used(2, 2) | {"start": record(2, DAY + H, 0)["start"]})  # which replaces the run
    books.apply("--from", "2026-01-01", site={"timezone": "Asia/Tokyo"}, tariffs=[PRICED | {"price": 9}])
    with books.db.write() as conn:
        conn.exec_driver_sql("UPDATE projects SET name = 'renamed'")
    assert [export(books, "2026-01", form).read_bytes() for form in forms] == before
    assert wrong(books) == []


def test_prices_follow_the_runs_start_and_are_fixed_when_the_month_closes(books):
    books.apply(tariffs=[{"method": "energy"}])
    later = record(2, 20 * DAY, 20 * DAY + 10 * H, cores=64, energy_j=2 * KWH)
    books.import_jobs(used(1, 4), later)
    draft = books.json("close", "2026-01", "--dry-run")
    assert (draft["statements"][0]["due"], "no price" in draft["notes"][0]) == ({}, True)

    books.apply("--from", "2026-01-01", tariffs=[PRICED, PRICED | {"from": "2026-01-15", "price": 1}])
    assert close(books, "2026-01") == {"physics": eur("3.00")}  # 4 x 0.25 + 2 x 1

    books.apply("--from", "2026-01-01", tariffs=[PRICED | {"price": 10}])
    books.import_jobs(used(1, 2), used(3, 3, FEB))
    assert close(books, "2026-02") == {"physics": eur("29.50")}  # -2 x 0.25 + 3 x 10


def test_units_and_currencies_are_never_added(books):
    yen = {"project": "biology", "method": "runtime", "price": 0.301, "currency": "JPY"}
    site = {"price_per_kwh": 0.2, "currency": "CHF"}
    books.apply(site=site, tariffs=[PRICED, yen, {"project": "chemistry", "method": "cost", "price": 7}])
    books.import_jobs(used(1, 4), used(2, 4, project="biology"), used(3, 4, project="chemistry"))
    for project in ("physics", "biology", "chemistry"):
        books.ok("cost-centre", project, "all")
    assert close(books, "2026-01")["all"] == {"CHF": "0.80", "EUR": "1.00", "JPY": "193"}  # 640 x 0.301 = 192.64
    assert books.json("statements")[-1]["charges"] == {"CHF": 0.8, "core-h": 640, "kWh": 4}

    # Charged again in another unit: the old comes back at its price, and the new has its own.
    books.apply("--from", "2026-01-01", site=site, tariffs=[{"method": "runtime", "price": 0.01}, yen])
    assert close(books, "2026-02")["physics"] == {"CHF": "6.40", "EUR": "-1.00"}


def test_each_site_has_its_own_calendar_numbers_and_admin(books):
    books.apply(site={"timezone": "Asia/Tokyo"}, tariffs=[PRICED], more=SOUTH)
    evening = record(1, FEB - 11 * H, FEB - H, cores=64, energy_j=4 * KWH)  # February in Tokyo
    books.import_jobs(evening, used(2, 2))
    books.post("runs", {"cluster": "deneb", "runs": [evening | {"nodes": "d1"}]})
    assert "name one of north, south" in books.run("close", "2026-01").err
    south = books.token("admin", site="south")
    assert "beyond the token's site" in books.run("close", "2026-01", "--site", "north", token=south).err
    assert pick(books.json("close", "2026-01", token=south)["statements"], "number", "due") == [
        ("south-000001", eur("1.00"))
    ]
    assert pick(rows(books, "2026-01"), "site", "provisional") == [("north", "true"), ("south", "false")]
    assert close(books, "2026-01", "--site", "north") == {"physics": eur("0.50")}
    assert pick(books.json("statements", token=south), "number") == [("south-000001",)]
    assert pick(rows(books, "2026-01", token=south), "site") == [("south",)]
    for command in (["statements", "north-000001"], ["cost-centre", "north/physics", "x"]):
        assert "there is no" in books.run(*command, token=south).err


def test_what_is_posted_during_a_close_goes_to_the_next_month(books, monkeypatch):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4))
    add_up = closing.lines_from_ledger

    def meanwhile(*args):
        books.record(used(2, 2))
        return add_up(*args)

    with monkeypatch.context() as patch:
        patch.setattr(closing, "lines_from_ledger", meanwhile)
        assert close(books, "2026-01") == {"physics": eur("1.00")}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: books.post("closings", {"month": "2026-02"}), range(4)))
    assert [pick(reply["statements"], "number", "due") for reply in replies] == [[("north-000002", eur("0.50"))]] * 4


def test_statements_cannot_be_changed_and_verify_finds_those_that_were(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4), used(2, 2, project="biology"))
    close(books, "2026-01")
    for table in (closings, statements, statement_lines):
        for change in (table.delete(), table.update().values(month="2026-05")):
            with pytest.raises(DBAPIError), books.db.write() as conn:
                conn.execute(change)
    with books.db.write() as conn:
        for table in ("statements", "statement_lines"):
            names = ["no_update", "no_delete"] if books.db.sqlite else [f"no_change ON {table}"]
            for name in names:
                conn.exec_driver_sql(f"DROP TRIGGER {table}_{name}")
        conn.execute(statements.delete().filter_by(project="biology"))
        conn.execute(statements.update().values(due='{"EUR": "1.01"}'))
        conn.execute(statement_lines.update().filter_by(amount=4 * 10**9).values(amount=1))
    assert wrong(books) == [
        "2026-01 at north: the statement lines of project physics are not the ledger's",
        "statement north-000002 stands where north-000001 should",
        "statement north-000002: its totals are not the ledger's",
        "2026-01 at north: biology has charges and no statement",
    ]


def test_a_withdrawn_close_leaves_void_statements_and_the_month_is_billed_afresh(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4), used(2, 2, FEB))
    books.ok("cost-centre", "physics", "science")
    assert close(books, "2026-02") == {"physics": eur("0.50"), "science": eur("0.50")}
    assert close(books, "2026-01")["physics"] == eur("1.00")
    withdraw = "close", "--withdraw", "--reason", "the wrong price"
    assert "that is of 2026-01" in books.run(*withdraw, "2026-02").err
    assert "--withdraw and --reason together" in books.run("close", "--withdraw").err
    assert "that of 2026-01" in books.ok(*withdraw, "--dry-run")
    assert "Opened 2026-01 at north again, and made north-000003 to north-000004 void" in books.ok(*withdraw)
    assert pick(rows(books, "2026-01"), "statement", "provisional") == [("", "true")]
    assert wrong(books) == []

    books.ok("cost-centre", "physics", "--clear")
    books.apply("--from", "2026-01-01", tariffs=[PRICED | {"price": 2}])
    books.import_jobs(used(1, 5))
    assert close(books, "2026-01") == {"physics": eur("10.00")}
    assert close(books, "2026-03") == {}
    assert [s["void"] for s in books.json("statements")] == [False, False, True, True, False]
    assert pick(rows(books, "2026-01", "csv", "--by", "project"), "statement", "cost") == [("north-000005", "10.0")]
    void = books.json("statements", "north-000004")
    assert (pick(void["lines"], "charge", "cost"), void["withdrawn"]["reason"]) == ([(4, "1")], "the wrong price")
    assert "It is void" in books.ok("statements", "north-000003")

    assert [books.json(*withdraw)["month"] for _ in range(3)] == ["2026-03", "2026-01", "2026-02"]
    assert "no month is closed" in books.run(*withdraw).err
    assert pick(books.http("GET", "audit").json()["items"], "action", "reason").count(("withdraw", withdraw[-1])) == 4


def test_a_month_with_no_runs_or_no_price_warns_and_a_mistyped_year_can_be_taken_back(books):
    books.apply(tariffs=[{"method": "energy"}])
    books.import_jobs(used(1, 4))
    assert "Warning: no runs ended in 2016-01" in books.ok("close", "2016-01", "--yes")
    books.ok("close", "--withdraw", "--reason", "the wrong year")
    assert "no price" in books.http("GET", "closings/preview?month=2026-01").json()["warnings"][0]
    assert "Warning: charges in kWh cost no money" in books.ok("close", "2026-01", "--dry-run")
    books.apply("--from", "2026-01-01", tariffs=[PRICED])
    assert books.http("GET", "closings/preview?month=2026-01").json()["warnings"] == []
    assert books.json("close", "2026-01")["warnings"] == []
