"""The ledger takes a charge whatever it is for, and balances and caps agree on what has been spent."""

import time

import polars as pl

from joulebook.books.catalog.store import load_catalog
from joulebook.books.ledger.entries import book
from joulebook.core.accounting.ledger import EDITION
from tests.harness import KWH, T0, record

H, DAY = 3600, 86400


def charge_a_fee(books, kwh):
    """To physics, for 10 to 12 January. It has the same `source_id` as the first run."""
    with books.db.write() as conn:
        catalog = load_catalog(conn)
        entry = {"source": "fee", "source_id": 1, "kind": "charge", "site": "north", "machine": "", "project_id": 1}
        entry |= {"began": (T0 + 9 * DAY) * 1000, "ended": (T0 + 11 * DAY) * 1000, "day": T0 // DAY + 11}
        entry |= {"person_id": 0, "unit": "kWh", "amount": kwh * 10**9, "adjusted": 0}
        terms = {"site_id": catalog.sites[0].id, "tariffs_id": catalog.tariffs[0].id, "tariff": 0, "factor": 1.0}
        terms |= {"edition": EDITION}
        book(conn, pl.DataFrame([entry | terms | {"machine_id": 0, "fit_id": 0, "sources": "", "price_sources": ""}]))


def test_an_entry_that_is_not_for_a_run_is_in_balances_reports_and_statements(books):
    books.apply(tariffs=[{"method": "energy", "price": 0.5, "currency": "EUR"}])
    books.import_jobs(record(1, 0, H, energy_j=2 * KWH))
    charge_a_fee(books, 7)
    books.ok("grant", "physics", 100, "kWh", "--from", "2026-01-01")  # the balance is rebuilt from the entries
    assert books.json("balance", "physics")["kWh"]["charged"] == 9
    books.ok("amend", 1, "--from", "2026-01-05", "--reason", "it began later")
    assert books.json("balance", "physics")["kWh"]["charged"] == 7

    assert books.json("report")["total"]["charges"] == {"kWh": 9}
    assert [statement["due"] for statement in books.json("close", "2026-01")["statements"]] == [{"EUR": "4.50"}]
    assert books.runs()["1"]["charge"] == 2  # and the books verify


def test_a_cap_counts_from_the_instant_at_which_the_grant_starts(books, monkeypatch):
    noon = (int(time.time()) - T0) // DAY * DAY - DAY // 2
    books.apply(tariffs=[{"method": "energy"}])
    books.import_jobs(record(1, noon - 2 * H, noon - H, energy_j=3 * KWH), record(2, noon, noon + H, energy_j=KWH))
    with monkeypatch.context() as patch:
        patch.setattr("joulebook.support.clock.now", lambda: (T0 + noon) * 1000)
        books.ok("grant", "physics", 100, "kWh")
    books.ok("cap", "physics", "ada", 10, "kWh")
    assert books.json("balance", "physics")["kWh"]["charged"] == 1
    assert books.json("caps", "physics")[0]["available"] == 9
