"""Storing records as runs, and charging those that no reading can touch."""

import polars as pl
from sqlalchemy import Connection, func, select

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.queues import runs as queue
from joulebook.books.facts.queues.batches import queue_fresh
from joulebook.books.facts.queues.hours import queue_hours
from joulebook.books.facts.readings.tables import awaited
from joulebook.books.facts.runs import neighbours
from joulebook.books.facts.runs.tables import disputes, runs
from joulebook.books.intake.jobs import records
from joulebook.books.intake.jobs.machines import check_sizes, on_machines
from joulebook.books.intake.jobs.merge import merge
from joulebook.books.ledger.entries import RUN
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement.adjust import pass_on_adjustments
from joulebook.books.settlement.post import post, reverse
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.states import State
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.files.outcome import Imported, Outcome
from joulebook.files.rows import Rows
from joulebook.support import clock

col = pl.col
COLUMNS = runs.columns.keys()
FACTS = [name for name in COLUMNS if name != "revised_at"]


@operation("scheduler")
def receive(db: Database, caller: Caller, request: records.Records) -> Imported:
    with db.read() as conn:
        cluster = caller.cluster_to_write(request.cluster, load_catalog(conn))
    outcome = Outcome()
    store(db, cluster, Rows.from_models(records.Record, request.runs, records.SCHEMA), outcome)
    return outcome.summary()


def store(db: Database, cluster: str, rows: Rows, outcome: Outcome) -> None:
    """Store the good rows in one transaction, and report the bad ones in `outcome`."""
    waiting = col("problem").is_null() & (col("state").str.to_uppercase() == State.QUEUED).fill_null(False)
    if rows.frame.select(waiting.any()).item():
        outcome.note("jobs that are still pending were passed over")
        rows.frame = rows.frame.filter(~waiting)
    now = clock.now()
    records.normalise(rows, now)
    good = outcome.keep(rows).with_columns(cluster=pl.lit(cluster))
    with db.read() as conn:
        catalog = load_catalog(conn)
    placed = on_machines(good, cluster, catalog, now)  # slow for wide jobs, so done before taking the lock
    with db.write() as conn:
        if (current := load_catalog(conn)) is not catalog:
            catalog, placed = current, on_machines(good, cluster, current, now)
        check_sizes(placed, catalog, outcome)
        if len(new := outcome.keep(placed)):
            _merge_in(conn, catalog, cluster, new, now, outcome)


def _merge_in(conn: Connection, catalog: Catalog, cluster: str, new: pl.DataFrame, now: int, outcome: Outcome) -> None:
    new = parties.identify(conn, "user", parties.identify(conn, "project", new))
    parties.enrol(conn, new)
    while queue_fresh(conn):  # or a cluster's first runs would be estimated beside their readings
        pass
    stored = _same_jobs(conn, cluster, new)
    theirs = (disputes.c.cluster == cluster) & bulk.among(conn, disputes.c.job, stored["job"])
    disputed = bulk.load(conn, select(disputes).where(theirs).order_by(disputes.c.id))
    # A run that was replaced is gone from `runs`, but its entries keep its id.
    last_charged = select(entries.c.source_id).filter_by(source=RUN).order_by(entries.c.source_id.desc()).limit(1)
    last_id = max(conn.scalar(query) or 0 for query in (select(func.max(runs.c.id)), last_charged))
    timezones = sorted({v.spec.timezone for v in catalog.sites if v.name in catalog.sites_of(cluster)})
    merged = merge(stored, disputed, new, last_id + 1, catalog.latest_fit, timezones)

    conn.execute(disputes.delete().where(theirs))
    bulk.insert(conn, disputes, merged.disputed)
    pass_on_adjustments(conn, merged.heirs)
    changed = _replace(conn, stored, merged.rows, now)
    _charge_or_queue(conn, catalog, cluster, stored, merged.rows, changed)
    vanished = stored.filter("final", ~col("id").is_in(merged.rows["id"].implode()))
    if len(vanished):
        reverse(conn, vanished["id"])
        outcome.note("some runs were replaced by a later record that gives them another start or id")

    reason = pl.format("job_id: job {} has another run at that time; a job runs once at a time", "job")
    outcome.keep(Rows(merged.refused.with_columns(problem=reason)))
    outcome.count(stored=changed["line"].count(), of=len(new) - len(merged.refused))


def _same_jobs(conn: Connection, cluster: str, new: pl.DataFrame) -> pl.DataFrame:
    labelled = select(runs.c.job).where(
        runs.c.label.is_not(None), bulk.among(conn, runs.c.label, new["label"].drop_nulls())
    )
    jobs = [*new["job"].to_list(), *conn.scalars(labelled.where(runs.c.cluster == cluster))]
    return bulk.load(conn, select(runs).where(runs.c.cluster == cluster, bulk.among(conn, runs.c.job, jobs)))


def _replace(conn: Connection, stored: pl.DataFrame, merged: pl.DataFrame, now: int) -> pl.DataFrame:
    """Write the rows that differ from the stored ones.

    Return those whose facts changed, and not just their revision.
    """

    def not_stored(rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
        if stored.is_empty():
            return rows
        return rows.join(stored, on=columns, how="anti", nulls_equal=True, maintain_order="left")

    changed = not_stored(merged, FACTS)
    # The same facts again are worth a write only if the sender gave them a revision of its own.
    revised = not_stored(merged.filter(col("revised_at") != now), ["id", "revised_at"])
    written = pl.concat([changed, revised]).unique("id", maintain_order=True)
    ids = stored["id"]
    gone = ids.filter(ids.is_in(written["id"].implode()) | ~ids.is_in(merged["id"].implode()))
    conn.execute(runs.delete().where(bulk.among(conn, runs.c.id, gone)))
    bulk.insert(conn, runs, written)
    return changed


def _charge_or_queue(
    conn: Connection,
    catalog: Catalog,
    cluster: str,
    stored: pl.DataFrame,
    merged: pl.DataFrame,
    changed: pl.DataFrame,
) -> None:
    since = queue.metered_since(conn, cluster)
    metered = col("end") >= since
    gone = stored.filter(col("id").is_in(changed["id"].implode()) | ~col("id").is_in(merged["id"].implode()))
    beside = neighbours.replace(conn, catalog, gone, changed)
    queue.move(conn, gone.filter(metered), changed.filter(metered))
    if conn.scalar(select(awaited.c.job).limit(1)):
        queue_hours(conn, (awaited.c.cluster == cluster) & bulk.among(conn, awaited.c.job, changed["job"]), of=awaited)

    # Runs that readings may touch wait for their hours. The rest are charged from memory, which
    # saves a large import from reading back all that it wrote.
    due = merged.filter("final", col("run").is_in(changed["run"].implode()))
    waits = col("run").is_in(pl.concat([rows.filter(metered)["run"] for rows in (due, gone)]).implode())
    queue.queue_runs(conn, bulk.among(conn, runs.c.id, pl.concat([due.filter(waits)["id"], beside])))
    post(conn, catalog, due.filter(~waits), [])
