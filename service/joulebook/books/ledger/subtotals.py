"""Subtotals of runs that have many entries, so that a run's next correction need not read them all again."""

import polars as pl
from sqlalchemy import Connection, func, select

from joulebook.books.ledger.entries import entries_of_runs, run_entries
from joulebook.books.ledger.tables import subtotals
from joulebook.core.accounting.ledger import ACCOUNT, MEASURES
from joulebook.db import bulk

col = pl.col
MANY_ENTRIES = 16
_SUMMED = select(*(subtotals.c[c.name] if c.name in MEASURES else c for c in run_entries.c)).where(
    run_entries.c.id == subtotals.c.entry_id
)


def abridged_entries(conn: Connection, runs: pl.Series) -> pl.DataFrame:
    """Like `entries_of_runs`, but a subtotal stands in for all the entries that it sums."""
    s = subtotals.c
    theirs = bulk.among(conn, s.run, runs)
    if not conn.scalar(select(s.run).where(theirs).limit(1)):
        return entries_of_runs(conn, runs)
    summed = bulk.load(conn, _SUMMED.where(theirs))
    last = select(s.run, func.max(s.entry_id).label("id")).where(theirs).group_by(s.run).subquery()
    later = bulk.load(conn, select(run_entries).where(run_entries.c.run == last.c.run, run_entries.c.id > last.c.id))
    others = entries_of_runs(conn, runs.filter(~runs.is_in(summed["run"].implode())))
    return pl.concat([summed, later, others]).sort("id")


def worth_keeping(abridged: pl.DataFrame) -> pl.DataFrame:
    """Return new subtotals for the runs that have many rows among these."""
    if len(abridged) < MANY_ENTRIES or (long := abridged.filter(pl.len().over("run") >= MANY_ENTRIES)).is_empty():
        return abridged.clear()
    sums = long.group_by(ACCOUNT).agg(col(MEASURES).sum(), entry_id=pl.max("id"))
    is_newest = col("entry_id") == col("entry_id").max().over("run")  # it marks how far the subtotals reach
    return sums.filter(is_newest | pl.any_horizontal(col(MEASURES) != 0))


def keep(conn: Connection, new: pl.DataFrame) -> None:
    if len(new):
        conn.execute(subtotals.delete().where(bulk.among(conn, subtotals.c.run, new["run"])))
        bulk.insert(conn, subtotals, new)
