"""Runs that an undo took away and that come back. An admin's waiver, changed amount or move then counts again."""

from dataclasses import replace

import polars as pl
from sqlalchemy import Connection, exists, func, select

from joulebook.books.access.tables import departures, people
from joulebook.books.facts.runs.tables import former_runs, runs
from joulebook.books.intake.jobs.conflicts import MINUTE
from joulebook.books.intake.jobs.copies import WIDEST_SHIFT, ZONE_STEP, may_be_one_user
from joulebook.books.intake.jobs.merge import Merged, paid_by
from joulebook.books.ledger.entries import RUN
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement.tables import adjustments
from joulebook.db import bulk

col = pl.col
a, f = adjustments.c, former_runs.c


def with_old_decisions(conn: Connection, cluster: str, stored: pl.DataFrame, merged: Merged) -> Merged:
    """Make each newly finished run the heir of the removed one that it is, if an admin had decided about that."""
    query = select(a.run.label("old"), a.project_id.label("payer"), f.job, f.label).join(former_runs, f.id == a.run)
    is_gone = ~exists().where(runs.c.id == a.run)
    decisions = bulk.load(conn, query.where(f.cluster == cluster, is_gone).order_by(a.id))
    if decisions.is_empty():
        return merged
    finished = merged.rows.filter("final", col("id") == col("run"))
    ids = pl.concat([decisions["job"], decisions["label"].drop_nulls()]).implode()
    if (finished := finished.filter(col("job").is_in(ids) | col("label").is_in(ids))).is_empty():
        return merged
    pairs = _same_runs(conn, _removed(conn, cluster, decisions), finished)
    pairs = pairs.join(decisions, on="old", how="semi").join(stored.filter("final"), on="id", how="anti")
    heirs = dict(pairs.sort("old", "run").select("old", "run").iter_rows())
    moves = decisions.drop_nulls("payer").select("old", "payer").iter_rows()
    payers = {heirs[old]: payer for old, payer in moves if old in heirs}
    return replace(merged, rows=paid_by(merged.rows, payers), heirs=merged.heirs | heirs)


def _removed(conn: Connection, cluster: str, jobs: pl.DataFrame) -> pl.DataFrame:
    """Load every attempt that these jobs have had, with the user and the times under which it was last charged."""
    e, other = entries.c, entries.alias().c
    last = select(func.max(other.id)).where(other.source == RUN, other.source_id == f.id).scalar_subquery()
    query = select(f.id.label("old"), f.job, f.label, e.began, e.ended.label("end"), e.person_id)
    query = query.select_from(former_runs).join(entries, e.id == last)
    return bulk.load(conn, query.where(f.cluster == cluster, bulk.among(conn, f.job, jobs["job"])))


def _same_runs(conn: Connection, removed: pl.DataFrame, finished: pl.DataFrame) -> pl.DataFrame:
    """Pair each `old` run with the one that has its id, user and start, or that is the same in another time zone."""
    removed, finished = (_with_user(conn, rows) for rows in (removed, finished))
    old = removed.rename({name: f"{name}_stored" for name in ("began", "end", "person_id", "user")})
    columns = ["old", "id", "run", "began", "end", "person_id", "user", col("^.*_stored$"), col("job").alias("of")]
    pairs = pl.concat(finished.join(old, on=name).select(columns) for name in ("job", "label"))

    def moved(name: str) -> pl.Expr:
        """How far a time has moved. Seconds count only if both records have them."""
        new, was = col(name), col(f"{name}_stored")
        has_seconds = (new % MINUTE > 0) & (was % MINUTE > 0)
        return pl.when(has_seconds).then(new - was).otherwise((new // MINUTE - was // MINUTE) * MINUTE)

    shift = moved("began")
    same_start, same_length = shift == 0, moved("end") == shift
    in_a_zone = (shift % ZONE_STEP == 0) & (shift.abs() <= WIDEST_SHIFT)
    same_run = (same_start & same_length) | (may_be_one_user() & (same_start | (same_length & in_a_zone)))
    pairs = pairs.filter(same_run).with_columns(shift=shift)
    # Attempts may be equally long, so a job is taken to have moved by the shift that explains the most of them.
    pairs = pairs.with_columns(explains=col("run").n_unique().over("of", "shift"))
    pairs = pairs.sort(-col("explains").cast(pl.Int64), col("shift").abs(), "shift")
    return pairs.filter(col("shift") == col("shift").first().over("of"))


def _with_user(conn: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the `user`, and follow each person into whoever they have been joined into."""
    now = func.coalesce(departures.c.into, people.c.id).label("now")
    query = select(people.c.id.label("person_id"), people.c.name.label("user"), now)
    query = query.outerjoin(departures, departures.c.person_id == people.c.id)
    found = bulk.load(conn, query.where(bulk.among(conn, people.c.id, rows["person_id"].unique())))
    return rows.join(found, on="person_id").with_columns(person_id="now").drop("now")
