"""Adding entries to the ledger, and reading them back with their terms and measures."""

import polars as pl
from sqlalchemy import ColumnElement, Connection, func, literal_column, select

from joulebook.books.ledger import spent
from joulebook.books.ledger.rollups import by_day, rolled_up
from joulebook.books.ledger.tables import daily, entries, rollups, run_measures, spending, terms
from joulebook.db import bulk
from joulebook.support import clock

RUN = "run"  # as an entry's `source`
_TERMS = [column for column in terms.c if column is not terms.c.id]
_MEASURES = [column for column in run_measures.c if column is not run_measures.c.entry_id]

# Each entry with its terms and measures. The measures are 0 if it is not for a run.
detailed = (
    select(entries, *_TERMS, *(func.coalesce(column, literal_column("0")).label(column.name) for column in _MEASURES))
    .outerjoin_from(entries, terms, terms.c.id == entries.c.terms_id)
    .outerjoin(run_measures, run_measures.c.entry_id == entries.c.id)
    .subquery("detailed")
)
# The same for runs alone, with the `source_id` as `run`.
run_entries = select(detailed, detailed.c.source_id.label("run")).where(detailed.c.source == RUN).subquery("of_runs")


def is_for_run(run: ColumnElement[int]) -> ColumnElement[bool]:
    return (entries.c.source == RUN) & (entries.c.source_id == run)


def entries_of_runs(conn: Connection, runs: pl.Series) -> pl.DataFrame:
    """Load the runs' entries, in the order in which they were posted."""
    query = select(run_entries).where(bulk.among(conn, run_entries.c.run, runs))
    return bulk.load(conn, query, about=len(runs)).sort("id")


def last_entry(conn: Connection) -> int:
    """The id of the newest entry, or 0."""
    return conn.scalar(select(func.max(entries.c.id))) or 0


def book(conn: Connection, new: pl.DataFrame) -> None:
    """Append entries, and add them to the sums. The caller holds the write lock.

    `new` has the columns of `entries` and `terms`, except the ids and `posted_at`. For runs it also has those of
    `run_measures`.
    """
    first = last_entry(conn) + 1
    new = _with_terms_id(conn, new).with_columns(id=pl.int_range(first, first + pl.len()), posted_at=clock.now())
    bulk.insert(conn, entries, new)
    bulk.insert(conn, run_measures, new.filter(source=RUN).rename({"id": "entry_id"}))
    bulk.add_to(conn, daily, days := by_day(new))
    bulk.add_to(conn, rollups, rolled_up(days))
    bulk.add_to(conn, spending, spent.by_period(conn, new))


def _with_terms_id(conn: Connection, new: pl.DataFrame) -> pl.DataFrame:
    """Find each entry's row of `terms`, adding those that are missing."""
    names = [column.name for column in _TERMS]
    wanted = new.select(names).unique(maintain_order=True)
    query = select(terms.c.id.label("terms_id"), *_TERMS).where(terms.c.tariffs_id.in_(set(wanted["tariffs_id"])))
    known = bulk.load(conn, query)
    if len(missing := wanted.join(known, on=names, how="anti", maintain_order="left")):
        bulk.insert(conn, terms, missing)
        known = bulk.load(conn, query)
    return new.join(known, on=names, maintain_order="left")
