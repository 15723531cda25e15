"""Taking records of jobs back out. Each job is then merged again from the records that are left."""

from collections.abc import Callable

import polars as pl
from sqlalchemy import ColumnElement, Connection, select, union

from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.tables import disputes, runs
from joulebook.books.intake.imports.steps import Steps, Taken
from joulebook.books.intake.imports.tables import imports
from joulebook.books.intake.jobs import arrivals
from joulebook.books.intake.jobs.store import Jobs
from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import FOREVER
from joulebook.db import bulk
from joulebook.db.database import Database

col = pl.col
JOBS_AT_ONCE = 5000
Revisions = dict[str, int]


def jobs_of_import(conn: Connection, import_id: int) -> list[str]:
    theirs = (select(table.c.job).where(arrivals.brought_by(table, import_id)) for table in (runs, disputes))
    return sorted(conn.scalars(union(*theirs)))


def undo_import(db: Database, steps: Steps, import_id: int, cluster: str) -> Taken:
    def left(jobs: Jobs, revisions: Revisions) -> pl.DataFrame:
        return arrivals.without_import(jobs.records, import_id, revisions)

    with db.read() as conn:
        names = jobs_of_import(conn, import_id)
    return _merge_again(steps, cluster, names, left)


def ended_between(start: int, end: int) -> ColumnElement[bool]:
    """Select the runs that ended in a period, and those that began in it and are still running."""
    running = (runs.c.end == FOREVER) & runs.c.began.between(start, end - 1)
    return (runs.c.id == runs.c.run) & (runs.c.end.between(start, end - 1) | running)


def withdraw(db: Database, steps: Steps, cluster: str, start: int, end: int) -> Taken:
    """Take out the records that came from no import, of the runs that `ended_between` selects."""

    def left(jobs: Jobs, revisions: Revisions) -> pl.DataFrame:
        when = pl.when(col("end") < FOREVER).then("end").otherwise("began")
        chosen = jobs.stored.filter(col("id") == col("run"), when.is_between(start, end - 1))
        records = jobs.records.with_row_index()
        pairs = records.join(chosen.select("job", "began", ended="end"), on="job")
        during = (col("start") == col("began")) | ((col("start") < col("ended")) & (col("end") > col("began")))
        # An overruled record may have other times than its run, and must not take that run's place.
        in_period = col("end").is_between(start, end - 1) & (col("state") != State.RESIZED)
        goes = col("index").is_in(pairs.filter(during | in_period)["index"].implode())
        return pl.concat([records.filter(~goes), arrivals.imported_only(records.filter(goes), revisions)]).drop("index")

    with db.read() as conn:
        names = conn.scalars(select(runs.c.job).where(runs.c.cluster == cluster, ended_between(start, end))).all()
    return _merge_again(steps, cluster, sorted(set(names)), left)


def _merge_again(
    steps: Steps, cluster: str, names: list[str], left: Callable[[Jobs, Revisions], pl.DataFrame]
) -> Taken:
    taken = Taken()
    for first in range(0, len(names), JOBS_AT_ONCE):
        with steps.write() as conn:
            theirs = bulk.among(conn, runs.c.job, names[first : first + JOBS_AT_ONCE])
            ids = bulk.load(conn, select(runs.c.job, runs.c.label).where(runs.c.cluster == cluster, theirs))
            jobs = Jobs(conn, load_catalog(conn), cluster, ids)
            revisions = {str(row.id): row.at for row in conn.execute(select(imports.c.id, imports.c.at))}
            merged, changed = jobs.replace_records(left(jobs, revisions), jobs.records.clear())
            taken.restored += changed["run"].n_unique()
            taken.removed += max(jobs.stored["run"].n_unique() - merged.rows["run"].n_unique(), 0)
    return taken
