"""Posting to the ledger, and keeping its sums in step."""

from typing import NamedTuple, Self

import polars as pl
from sqlalchemy import Connection, select

from joulebook import clock
from joulebook.core.adjustments import REFUNDED, adjusted, itemised
from joulebook.core.catalog import Catalog
from joulebook.core.ledger import TOTALS, differences
from joulebook.core.pricing import Profile, price
from joulebook.db import bulk
from joulebook.db.schema import adjustments, daily, entries, grants, projects, rollups, spending
from joulebook.grid.series import supplies
from joulebook.ledger import holds
from joulebook.ledger.rollups import rolled_up
from joulebook.runs.merge import segments

col = pl.col


class Posting(NamedTuple):
    """New entries, and the runs that get their first. It can be worked out on a snapshot, and written later."""

    new: pl.DataFrame
    first: pl.DataFrame

    @classmethod
    def of(
        cls, conn: Connection, catalog: Catalog, rows: pl.DataFrame, profiles: list[Profile], kind: str = "correction"
    ) -> Self:
        books = posted(conn, rows["run"])
        new = itemised(differences(owed(conn, catalog, rows, profiles), books, kind))
        return cls(new, rows.filter(col("id") == col("run"), ~col("run").is_in(books["run"].implode())))

    def write(self, conn: Connection) -> None:
        if len(self.new):
            _book(conn, self.new)
        holds.replace_by_charges(conn, self.first)


def post(
    conn: Connection, catalog: Catalog, rows: pl.DataFrame, profiles: list[Profile], kind: str = "correction"
) -> None:
    """Bring the ledger to what finished runs owe. `rows` has all of their segments."""
    if len(rows):
        Posting.of(conn, catalog, rows, profiles, kind).write(conn)


def reverse(conn: Connection, runs: pl.Series) -> None:
    """Take back the charges of runs that turn out to be other runs."""
    books = posted(conn, runs)
    _book(conn, differences(books.clear(), books))


def _book(conn: Connection, new: pl.DataFrame) -> None:
    bulk.insert(conn, entries, new.with_columns(posted_at=clock.now()))
    bulk.add_to(conn, daily, days := by_day(new))
    bulk.add_to(conn, rollups, rolled_up(days))
    bulk.add_to(conn, spending, by_period(conn, new))


def owed(conn: Connection, catalog: Catalog, rows: pl.DataFrame, profiles: list[Profile]) -> pl.DataFrame:
    # Who pays, when and under which factors is the last segment's to say.
    own = ["project_id", "person_id", "qos"]
    last = rows.filter(col("id") == col("run")).select("run", *own, ended="end")
    failed = rows.filter(col("id") == col("run"), col("state").is_in(REFUNDED))["run"]
    named = select(projects.c.id.label("project_id"), projects.c.name.label("project"))
    names = bulk.load(conn, named.where(bulk.among(conn, projects.c.id, last["project_id"].unique())))
    rows = segments(rows).drop(own).join(last.join(names, on="project_id"), on="run", maintain_order="left")
    supplied = supplies(conn, catalog, *rows.select(pl.min("began"), pl.max("end")).row(0))
    return adjusted(price(rows, profiles, catalog, supplied), decisions(conn, last["run"]), failed)


def decisions(conn: Connection, runs: pl.Series) -> pl.DataFrame:
    a = adjustments.c
    query = select(a.run, a.amount, a.unit, a.share).where(a.run.between(runs.min(), runs.max()), a.action != "move")
    return bulk.load(conn, query.order_by(a.id))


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
