"""Checking the ledger's sums against its entries, whatever those are for."""

from collections.abc import Iterator

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access import parties
from joulebook.books.ledger import spent
from joulebook.books.ledger.entries import detailed, last_entry
from joulebook.books.ledger.rollups import rolled_up
from joulebook.books.ledger.tables import daily, entries, rollups, spending
from joulebook.core.accounting.ledger import TOTALS, unequal
from joulebook.db import bulk
from joulebook.support import clock

ENTRIES_AT_ONCE = 200_000


def validate_reports(conn: Connection) -> Iterator[str]:
    key = [detailed.c[column.name] for column in daily.primary_key]
    sums = select(*key, *(bulk.total(detailed.c[name]) for name in TOTALS)).group_by(*key)
    days, stored_days, stored_rollups = (
        bulk.load(conn, query, about=last_entry(conn)) for query in (sums, select(daily), select(rollups))
    )
    for day in unequal(days, stored_days, TOTALS)["day"].unique():
        yield f"the report's totals for {clock.date_of(day)} are not the ledger's"
    for day in unequal(rolled_up(days), stored_rollups, TOTALS)["day"].unique():
        yield f"the site's totals from {clock.date_of(day)} are not the ledger's"


def validate_balances(conn: Connection) -> Iterator[str]:
    stored = bulk.load(conn, select(spending))
    expected = [stored.clear()]
    for first in range(0, last_entry(conn) + 1, ENTRIES_AT_ONCE):
        some = spent.AMOUNTS.where(entries.c.id.between(first, first + ENTRIES_AT_ONCE - 1))
        expected.append(spent.by_period(conn, bulk.load(conn, some, about=ENTRIES_AT_ONCE)))
    wrong = unequal(pl.concat(expected), stored, ["amount"]).select("project_id", "unit").unique()
    names = parties.names(conn, "project", wrong["project_id"])
    for project_id, unit in wrong.iter_rows():
        yield f"the {unit} balance of project {names[project_id]} is not the ledger's"
