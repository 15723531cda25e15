"""Storing records as runs, and charging those that no reading can touch."""

import polars as pl
from sqlalchemy import Connection, func, select

from joulebook.books.access import parties, uids
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.queues import runs as queue
from joulebook.books.facts.queues.batches import queue_fresh
from joulebook.books.facts.queues.hours import queue_hours
from joulebook.books.facts.readings.tables import awaited
from joulebook.books.facts.runs import neighbours
from joulebook.books.facts.runs.tables import disputes, runs
from joulebook.books.intake.imports.recording import Delivery, Import
from joulebook.books.intake.jobs import copies, missing_ends, records, returning
from joulebook.books.intake.jobs.arrivals import ARRIVAL
from joulebook.books.intake.jobs.machines import check_sizes, on_machines, why_foreign
from joulebook.books.intake.jobs.merge import Merged, as_records, merge, records_of
from joulebook.books.intake.jobs.stand_ins import StandIns
from joulebook.books.ledger.entries import RUN
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement.adjust import pass_on_adjustments
from joulebook.books.settlement.outdated import charged_earlier
from joulebook.books.settlement.post import post, reverse
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import SECOND
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.files.outcome import Imported, Outcome
from joulebook.files.rows import Rows
from joulebook.support.errors import Invalid

col = pl.col
FACTS = [name for name in runs.columns.keys() if name not in ARRIVAL]  # noqa: SIM118
MOST_EXAMPLES = 3


class Suspect(Invalid):
    """A file looks like a copy of stored runs, or like another cluster's log."""


@operation("scheduler")
def receive(db: Database, caller: Caller, request: records.Records) -> Imported:
    with db.read() as conn:
        cluster = caller.cluster_to_write(request.cluster, load_catalog(conn))
    delivery = Delivery(db, Outcome())
    rows = Rows.from_models(records.Record, request.runs, records.SCHEMA)
    missing_ends.fill_in(rows, col("elapsed_s") * SECOND, delivery.outcome)
    store(delivery, cluster, rows, request.force)
    return delivery.outcome.summary()


def store(delivery: Delivery, cluster: str, rows: Rows, force: bool = False) -> None:
    """Store the good rows in one transaction, and report the bad ones in the delivery's outcome.

    Unless `force` is set, rows that look like copies of stored runs are refused, and they stop an import.
    """
    outcome, stops = delivery.outcome, isinstance(delivery, Import) and not force
    waiting = col("problem").is_null() & (col("state").str.to_uppercase() == State.QUEUED).fill_null(False)
    if rows.frame.select(waiting.any()).item():
        outcome.note("jobs that are still pending were passed over")
        rows.frame = rows.frame.filter(~waiting)
    now = delivery.revision()
    records.normalise(rows, now)
    good = outcome.keep(rows).with_columns(cluster=pl.lit(cluster))
    with delivery.db.read() as conn:
        catalog = load_catalog(conn)
    placed = on_machines(good, cluster, catalog, now)  # slow for wide jobs, so done before taking the lock
    if stops and not outcome.stored + outcome.unchanged and (reason := why_foreign(placed, cluster, catalog)):
        raise Suspect(reason)
    with delivery.write() as conn:
        if (current := load_catalog(conn)) is not catalog:
            catalog, placed = current, on_machines(good, cluster, current, now)
        check_sizes(placed, catalog, outcome)
        if (new := outcome.keep(placed)).is_empty():
            return
        new = parties.identify(conn, "user", parties.identify(conn, "project", new)).with_columns(
            imports=pl.lit(delivery.id).cast(pl.String), unrecorded_at=pl.lit(None, pl.Int64)
        )
        jobs = Jobs(conn, catalog, cluster, new)
        if not force and len(copied := copies.find(conn, catalog, new, jobs.stored, jobs.timezones)):
            if stops:
                examples = (f"line {line}: {problem}" for line, problem in copied.head(MOST_EXAMPLES).iter_rows())
                advice = "If the stored runs are the wrong ones, take them out with `joulebook undo` first."
                raise Suspect(
                    "\n".join([f"rows that look like copies of stored runs: {len(copied):,}", *examples, advice])
                )
            outcome.keep(Rows(copied))
            new = new.join(copied, on="line", how="anti", maintain_order="left")
        new, notes = uids.tell_apart(conn, cluster, new, delivery.id)  # last, so that a refused copy retires nobody
        for note in notes:
            outcome.note(note)
        _merge_in(conn, jobs, new, now, delivery)


def _merge_in(conn: Connection, jobs: "Jobs", new: pl.DataFrame, now: int, delivery: Delivery) -> None:
    parties.enrol(conn, new)
    merged, changed = jobs.replace_records(jobs.records, as_records(new), now)
    finished, outcome = jobs.stored.filter("final"), delivery.outcome
    vanished = ~col("id").is_in(merged.rows["id"].implode())
    if len(finished.filter(vanished)):
        outcome.note("some runs were replaced by a later record that gives them another start or id")
    delivery.replaced += finished.filter(vanished | col("id").is_in(changed["id"].implode()))["run"].n_unique()
    reason = "job_id: job {} has another run at that time; a job runs once at a time, so give each task its own id"
    outcome.keep(Rows(merged.refused.with_columns(problem=pl.format(reason, "job"))))
    outcome.count(stored=changed["line"].count(), of=len(new) - len(merged.refused))


class Jobs:
    """The stored runs and records of some jobs of a cluster. `ids` has their `job` and `label`."""

    def __init__(self, conn: Connection, catalog: Catalog, cluster: str, ids: pl.DataFrame) -> None:
        self._conn, self._catalog, self._cluster = conn, catalog, cluster
        self.stored = _same_jobs(conn, cluster, ids)
        self._theirs = (disputes.c.cluster == cluster) & bulk.among(conn, disputes.c.job, self.stored["job"])
        disputed = bulk.load(conn, select(disputes).where(self._theirs).order_by(disputes.c.id))
        self.records = records_of(self.stored, disputed)
        self.timezones = sorted({v.spec.timezone for v in catalog.sites if v.name in catalog.sites_of(cluster)})

    def replace_records(self, earlier: pl.DataFrame, new: pl.DataFrame, now: int = 0) -> tuple[Merged, pl.DataFrame]:
        """Make these the jobs' records, and charge the difference. Also return the rows whose facts changed."""
        conn, catalog, stored = self._conn, self._catalog, self.stored
        while queue_fresh(conn):  # or a cluster's first runs would be estimated beside their readings
            pass
        stand_ins = StandIns.among(conn, pl.concat([earlier, new]))
        merged = merge(stored, earlier, new, _last_id(conn) + 1, catalog.latest_fit, self.timezones, stand_ins)
        merged = returning.with_old_decisions(conn, self._cluster, stored, merged)

        conn.execute(disputes.delete().where(self._theirs))
        bulk.insert(conn, disputes, merged.disputed)
        pass_on_adjustments(conn, merged.heirs)
        changed = _without_old_runs_retyped(conn, stored, _replace(conn, stored, merged.rows, now))
        _charge_or_queue(conn, catalog, self._cluster, stored, merged.rows, changed)
        charged, still_charged = (rows.filter("final")["run"] for rows in (stored, merged.rows))
        if len(gone := charged.filter(~charged.is_in(still_charged.implode())).unique()):
            reverse(conn, gone)
        return merged, changed


def _last_id(conn: Connection) -> int:
    # A run that was replaced is gone from `runs`, but its entries keep its id.
    last_charged = select(entries.c.source_id).filter_by(source=RUN).order_by(entries.c.source_id.desc()).limit(1)
    return max(conn.scalar(query) or 0 for query in (select(func.max(runs.c.id)), last_charged))


def _same_jobs(conn: Connection, cluster: str, new: pl.DataFrame) -> pl.DataFrame:
    labelled = select(runs.c.job).where(
        runs.c.label.is_not(None), bulk.among(conn, runs.c.label, new["label"].drop_nulls())
    )
    jobs = [*new["job"].to_list(), *conn.scalars(labelled.where(runs.c.cluster == cluster))]
    return bulk.load(conn, select(runs).where(runs.c.cluster == cluster, bulk.among(conn, runs.c.job, jobs)))


def _replace(conn: Connection, stored: pl.DataFrame, merged: pl.DataFrame, now: int) -> pl.DataFrame:
    """Write the rows that differ from the stored ones.

    Return those whose facts changed, and not just the way in which they came.
    """
    if stored.is_empty():
        bulk.insert(conn, runs, merged)
        return merged
    changed = merged.join(stored, on=FACTS, how="anti", nulls_equal=True, maintain_order="left")
    ids = stored["id"]
    gone = ids.filter(ids.is_in(changed["id"].implode()) | ~ids.is_in(merged["id"].implode()))
    conn.execute(runs.delete().where(bulk.among(conn, runs.c.id, gone)))
    bulk.insert(conn, runs, changed)
    # The same facts again are worth a write only if an import has them, or the sender gave them a revision of its own.
    again = merged.join(changed, on="id", how="anti").filter((col("revised_at") != now) | col("imports").is_not_null())
    again = again.join(stored, on=["id", *ARRIVAL], how="anti", nulls_equal=True)
    for arrival in again.group_by(ARRIVAL).agg("id").iter_rows(named=True):
        conn.execute(runs.update().where(bulk.among(conn, runs.c.id, arrival.pop("id"))).values(arrival))
    return changed


def _without_old_runs_retyped(conn: Connection, stored: pl.DataFrame, changed: pl.DataFrame) -> pl.DataFrame:
    """An earlier release kept no GPU types. Reading the same log again adds them, but must not reprice its runs."""
    if stored.is_empty():
        return changed
    others = [name for name in FACTS if name not in ("gpu_types", "cards")]
    retyped = changed.join(stored.filter(col("gpu_types").is_null()), on=others, how="semi", nulls_equal=True)
    if retyped.is_empty():
        return changed
    old = retyped.filter(col("run").is_in(charged_earlier(conn, retyped["run"]).implode()))
    return changed.join(old, on="id", how="anti", maintain_order="left")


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
