"""Adding entries to the ledger, and keeping its sums in step."""

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.ledger.rollups import rolled_up
from joulebook.books.ledger.tables import daily, entries, grants, rollups, spending
from joulebook.core.accounting.ledger import TOTALS
from joulebook.db import bulk
from joulebook.support import clock

col = pl.col


def book(conn: Connection, new: pl.DataFrame) -> None:
    bulk.insert(conn, entries, new.with_columns(posted_at=clock.now()))
    bulk.add_to(conn, daily, days := by_day(new))
    bulk.add_to(conn, rollups, rolled_up(days))
    bulk.add_to(conn, spending, by_period(conn, new))


def posted(conn: Connection, runs: pl.Series) -> pl.DataFrame:
    return bulk.load(conn, select(entries).where(bulk.among(conn, entries.c.run, runs))).sort("id")


def by_day(new: pl.DataFrame) -> pl.DataFrame:
    key = daily.primary_key.columns.keys()
    return new.group_by(key).agg(col(TOTALS).sum()).sort(key)


def by_period(conn: Connection, new: pl.DataFrame) -> pl.DataFrame:
    """Amounts by the last start or end of a grant before the run ended. Those before any grant have none."""
    g, key = grants.c, ["project_id", "unit"]
    theirs = select(g.project_id, g.unit, g.since, g.until).where(
        bulk.among(conn, g.project_id, new["project_id"].unique()), g.amends.is_(None)
    )
    edges = bulk.load(conn, theirs).unpivot(index=key).select(*key, since="value").unique().sort("since")
    placed = (
        new.select(*key, "ended", "amount")
        .sort("ended")
        .join_asof(edges, left_on="ended", right_on="since", by=key, check_sortedness=False)
    )
    return placed.drop_nulls("since").group_by(*key, "since").agg(col("amount").sum())
