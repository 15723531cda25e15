"""Posting the difference between what runs owe and what they have been charged."""

from typing import NamedTuple, Self

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access import causes
from joulebook.books.access.tables import projects
from joulebook.books.facts.grid.series import supplies
from joulebook.books.facts.queues.runs import queued_causes
from joulebook.books.facts.runs.neighbours import with_own_figures
from joulebook.books.facts.runs.segments import segments
from joulebook.books.ledger import holds
from joulebook.books.ledger.entries import RUN, book, entries_of_runs
from joulebook.books.settlement.tables import adjustments
from joulebook.core.accounting import shared_figures
from joulebook.core.accounting.adjustments import adjusted, itemised
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.ledger import differences
from joulebook.core.accounting.pricing import Profile, price
from joulebook.core.accounting.states import REFUNDED
from joulebook.db import bulk

col = pl.col
IS_CORRECTION = col("kind") == "correction"


class Posting(NamedTuple):
    """New entries, and the runs that are charged for the first time.

    It can be worked out on a snapshot and written later.
    """

    new: pl.DataFrame
    first: pl.DataFrame

    @classmethod
    def of(
        cls, conn: Connection, catalog: Catalog, rows: pl.DataFrame, profiles: list[Profile], kind: str = "correction"
    ) -> Self:
        books = entries_of_runs(conn, rows["run"])
        new = itemised(differences(owed(conn, catalog, rows, profiles), books, kind))
        return cls(new, rows.filter(col("id") == col("run"), ~col("run").is_in(books["run"].implode())))

    def as_queued(self, conn: Connection, rows: pl.DataFrame) -> Self:
        """Give each run's corrections the cause for which it was queued, and not that of whoever settles it."""
        if not self.new.select(IS_CORRECTION.any()).item():
            return self
        cause_id = col("run").replace_strict(queued_causes(conn, rows), default=None, return_dtype=pl.Int64)
        return self._replace(new=self.new.with_columns(cause_id=pl.when(IS_CORRECTION).then(cause_id)))

    def write(self, conn: Connection) -> None:
        _book(conn, self.new)
        holds.replace_by_charges(conn, self.first)


def post(
    conn: Connection, catalog: Catalog, rows: pl.DataFrame, profiles: list[Profile], kind: str = "correction"
) -> None:
    """Post whatever makes the entries of finished runs add up to what they owe. `rows` has all of their segments."""
    if len(rows):
        Posting.of(conn, catalog, rows, profiles, kind).write(conn)


def reverse(conn: Connection, runs: pl.Series) -> None:
    """Take back the charges of runs that later records have replaced."""
    books = entries_of_runs(conn, runs)
    _book(conn, differences(books.clear(), books))


def _book(conn: Connection, new: pl.DataFrame) -> None:
    if "cause_id" not in new and new.select(IS_CORRECTION.any()).item():
        new = new.with_columns(cause_id=pl.when(IS_CORRECTION).then(causes.id_of(conn)))
    if len(new):
        book(conn, new.with_columns(source=pl.lit(RUN), source_id="run"))


def owed(
    conn: Connection, catalog: Catalog, rows: pl.DataFrame, profiles: list[Profile], stays: pl.DataFrame | None = None
) -> pl.DataFrame:
    """What whole runs owe. Their neighbours are found in the stored `stays`, unless others are given."""
    # A resized run takes its project, user, QOS and end from its last segment.
    own = ["project_id", "person_id", "qos"]
    last = rows.filter(col("id") == col("run")).select("run", *own, ended="end")
    failed = rows.filter(col("id") == col("run"), col("state").is_in(REFUNDED))["run"]
    named = select(projects.c.id.label("project_id"), projects.c.name.label("project"))
    names = bulk.load(conn, named.where(bulk.among(conn, projects.c.id, last["project_id"].unique())))
    rows = segments(rows)
    rows = with_own_figures(conn, rows) if stays is None else shared_figures.divide(rows, stays)
    rows = rows.drop(own).join(last.join(names, on="project_id"), on="run", maintain_order="left")
    supplied = supplies(conn, catalog, *rows.select(pl.min("began"), pl.max("end")).row(0))
    return adjusted(price(rows, profiles, catalog, supplied), decisions(conn, last["run"]), failed)


def decisions(conn: Connection, runs: pl.Series) -> pl.DataFrame:
    a = adjustments.c
    query = select(a.run, a.amount, a.unit, a.share).where(a.run.between(runs.min(), runs.max()), a.action != "move")
    return bulk.load(conn, query.order_by(a.id))
