"""Project names that differ only in letter case are one project."""

from unittest import mock

import pytest

from joulebook.books.access import spellings
from tests.harness import KWH, record
from tests.signing_in import SOUTH

H = 3600
GRANT = (100, "kWh", "--from", "2026-01-01", "--enforce")


@pytest.fixture
def books(books):
    books.apply(tariffs=[{"method": "energy"}])
    return books


def job(number, project, kwh):
    return record(number, number * H, (number + 1) * H, project=project, energy_j=kwh * KWH)


def admitted(books, project, hours):
    asked = {"cluster": "vega", "user": "ada", "project": project, "cores": 64, "time_limit_s": hours * H}
    return books.post("admissions", asked)["admitted"]


def available(books):
    books.runs()
    return {row["project"]: row["units"].get("kWh", {}).get("available") for row in books.json("balance")}


def as_released():
    """Earlier releases took each spelling for another project."""
    return mock.patch.multiple(spellings, respelt=lambda conn, rows: rows, stored_as=lambda conn, name: {})


@pytest.mark.parametrize(("first", "other"), [("PHY2026", "phy2026"), ("phy2026", "Phy2026"), ("ÉTÉ", "été")])
def test_every_way_in_finds_the_project_in_any_case(books, first, other):
    books.ok("grant", first, *GRANT)
    books.import_jobs(job(1, other, 1), job(2, other.upper(), 2))
    books.ok("grant", f"north/{other}", *GRANT)
    books.ok("grant", "--file", books.csv({"project": other, "amount": 50, "unit": "kWh"}))
    listed = {"cluster": "vega", "accounts": [{"name": other, "members": ["ada", "bob"]}]}
    assert books.http("PUT", "accounts", json=listed).ok
    assert available(books) == {first: 247}
    assert books.json("balance", other, token=books.token("user", "bob"))["kWh"]["charged"] == 3
    assert len(books.json("jobs", "--project", other)) == 2
    assert (admitted(books, other, 1000), admitted(books, other, 1)) == (False, True)
    assert "there is no project" in books.run("balance", other, token=books.token("user", "cy")).err


def test_a_new_project_takes_its_tariff_whatever_case_its_jobs_have(books):
    books.apply("--from", "2026-01-01", tariffs=[{"method": "energy"}, {"method": "runtime", "project": "PHY2026"}])
    books.import_jobs(job(1, "phy2026", 1), job(2, "Bio", 1), job(3, "bio", 1))
    found = [(run["project"], run["charge"], run["unit"]) for _, run in sorted(books.runs().items())]
    assert found == [("PHY2026", 8, "core-h"), ("Bio", 1, "kWh"), ("Bio", 1, "kWh")]


def test_two_sites_keep_their_own_projects(books):
    books.apply(more=SOUTH, tariffs=[{"method": "energy"}])
    for name in ("north/PHY", "south/Phy"):
        books.ok("grant", name, *GRANT)
    assert "is ambiguous" in books.run("balance", "phy").err
    books.import_jobs(job(1, "phy", 1))
    assert available(books) == {"PHY": 99, "Phy": 100}


@pytest.mark.parametrize("order", [("phy", "PHY"), ("PHY", "phy")])
def test_twins_are_pointed_out_and_joining_them_makes_the_grant_count(books, order):
    grants = books.csv(
        {"id": 7, "project": "PHY", "amount": 100, "unit": "kWh", "from": "2026-01-01", "enforce": "yes"}
    )
    grants = grants.rename(grants.with_name("grants.csv"))
    with as_released():
        books.ok("grant", "--file", grants)
        books.ok("cap", "PHY", "ada", 30, "kWh")
        books.import_jobs(job(1, "phy", 4))
    assert available(books) == {"PHY": 100, "phy": None}
    for command in (["balance"], ["balance", "phy"], ["enforce", "PHY"]):
        assert "run: joulebook project join phy PHY" in books.ok(*command)

    books.ok("project", "join", *order, "--yes")
    books.ok("grant", "--file", grants)
    books.import_jobs(job(1, "phy", 4), job(2, "PHY", 1))
    assert available(books) == {"PHY~1": None, "phy": 95}
    assert [cap["available"] for cap in books.json("caps", "PHY")] == [25]
    assert len(books.json("explain", 1)["entries"]) == 1
    assert not admitted(books, "phy", 1000)
    assert "Note" not in books.ok("balance")

    for import_id in sorted(
        (found["id"] for found in books.json("imports") if found["kind"] == "grants"), reverse=True
    ):
        books.ok("undo", import_id, "--reason", "the wrong file", "--yes")
    assert (available(books)["phy"], admitted(books, "phy", 1000)) == (None, True)


@pytest.mark.parametrize(("tariff", "left"), [([], 93), ([{"method": "runtime", "project": "phy"}], 99)])
def test_twins_that_both_have_runs_are_merged_unless_that_would_change_a_tariff(books, tariff, left):
    books.apply("--from", "2026-01-01", tariffs=[{"method": "energy"}, *tariff])
    with as_released():
        books.ok("grant", "PHY", *GRANT)
        books.ok("grant", "phy", 1, "kWh", "--from", "2026-01-01", "--until", "2026-01-02")
        books.import_jobs(job(50, "PHY", 1), job(60, "phy", 6))
    before = {job: run["charge"] for job, run in books.runs().items()}
    books.ok("project", "join", "PHY", "phy", "--yes")
    assert {job: run["charge"] for job, run in books.runs().items()} == before
    assert available(books)["PHY"] == left
