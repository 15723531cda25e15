"""A summary when a job ends. An array is one job, and jobs that end close together share a message."""

from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, Connection, exists, select

from joulebook.books.access import parties
from joulebook.books.facts.queues.tables import metered_clusters
from joulebook.books.facts.runs.ids import run_id
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import run_entries
from joulebook.books.ledger.holds import array_of
from joulebook.books.ledger.tables import holds
from joulebook.core.accounting.ledger import TOTALS
from joulebook.core.accounting.states import MAY_RETURN
from joulebook.core.accounting.units import DAY, FOREVER, HOUR
from joulebook.db import bulk
from joulebook.features.notices.facts import Funds
from joulebook.features.notices.outbox import MINUTE, queue
from joulebook.features.notices.settings import MessageSettings
from joulebook.features.notices.tables import ended_jobs, outbox
from joulebook.features.reports.totals import sums_by

col, r, j = pl.col, runs.c, ended_jobs.c
KEY = ["person_id", "cluster", "job"]
NEWS_FOR = DAY  # a job that ended longer ago gets no summary
BEFORE_SWITCHING_ON = HOUR
WAIT_FOR_READINGS = 7 * MINUTE  # a collector sends every five minutes
LOOK_AGAIN = 10 * MINUTE
LONGEST_WAIT = 14 * DAY  # for tasks that a scheduler may have lost
PEOPLE_AT_ONCE = 3  # in one transaction
LISTED = 20

_RUNS = select(r.id, r.person_id, r.project_id, r.cluster, r.job, r.label, r.name, r.state, r.began, r.end)
_ARRAY = array_of(pl.coalesce("label", "job"))
_WIDENED = """ON CONFLICT (person_id, cluster, job) DO UPDATE SET
    first_end = CASE WHEN {new}.first_end < {old}.first_end THEN {new}.first_end ELSE {old}.first_end END,
    last_end = CASE WHEN {new}.last_end > {old}.last_end THEN {new}.last_end ELSE {old}.last_end END,
    due = CASE WHEN {old}.due IS NOT NULL THEN {new}.due END,
    expires = {new}.expires"""


def _as_jobs(conn: Connection, *where: ColumnElement[bool]) -> pl.DataFrame:
    """Runs in the order in which they ended, with an array's id as the `job` of each of its tasks."""
    return (
        bulk.load(conn, _RUNS.where(*where))
        .with_columns(run_id=run_id(), task="job", array=_ARRAY.is_not_null(), job=pl.coalesce(_ARRAY, "job"))
        .sort("end", "id")
    )


def note_ends(conn: Connection, settings: MessageSettings, new: range, switched_on: int, now: int) -> None:
    """Find the jobs that are first charged by the entries with the `new` ids, and say when each summary is due."""
    e = run_entries.c
    recent = e.ended >= max(now - NEWS_FOR, switched_on - BEFORE_SWITCHING_ON)
    ended = _as_jobs(
        conn, r.id.in_(select(e.run).where(e.id >= new.start, e.id < new.stop, recent, e.kind == "charge", e.runs > 0))
    )
    more_may_come = col("array").any() | col("state").last().is_in(MAY_RETURN)
    metered = col("cluster").first().is_in(conn.scalars(select(metered_clusters.c.cluster)).all())
    jobs = ended.group_by(KEY).agg(
        first_end=col("end").min(),
        last_end=col("end").max(),
        due=pl.max_horizontal(
            now + more_may_come.cast(pl.Int64) * round(settings.array_quiet_minutes * MINUTE),
            pl.when(metered).then(col("end").max() + WAIT_FOR_READINGS),
        ),
        expires=now + pl.when(col("array").any()).then(pl.lit(60 * DAY, pl.Int64)).otherwise(2 * NEWS_FOR),
    )
    bulk.insert_rows(conn, ended_jobs, jobs.columns, jobs.rows(), _WIDENED.format(new="excluded", old=ended_jobs.name))


def waiting(conn: Connection, settings: MessageSettings, now: int) -> list[int]:
    """A batch of the people who have a summary due and have not had one lately."""
    lately = outbox.c.created_at > now - round(settings.summary_gap_minutes * MINUTE)
    told = exists().where(outbox.c.person_id == j.person_id, outbox.c.kind == "jobs", lately)
    return list(conn.scalars(select(j.person_id).where(j.due <= now, ~told).distinct().limit(PEOPLE_AT_ONCE)))


def summarise(conn: Connection, settings: MessageSettings, now: int) -> None:
    funds = Funds(conn, now)
    for person_id in waiting(conn, settings, now):
        due = (j.person_id == person_id) & (j.due <= now)
        jobs = bulk.load(conn, select(ended_jobs).where(due))
        unfinished = _unfinished(conn, person_id, jobs.filter(col("last_end") > now - LONGEST_WAIT), now)
        for where in _among(conn, unfinished):
            conn.execute(ended_jobs.update().where(due, where).values(due=now + LOOK_AGAIN))
        if (jobs := jobs.join(unfinished, on=KEY, how="anti")).is_empty():
            continue
        span = r.end.between(jobs["first_end"].min(), jobs["last_end"].max())
        ended = _as_jobs(conn, r.person_id == person_id, span, r.final, r.id == r.run).join(jobs, on=KEY)
        ended = ended.filter(col("end").is_between("first_end", "last_end")).sort("end", "id")
        # Forget a requeued job, so that it gets another summary when it finally ends.
        again = ended.unique(KEY, keep="last").filter(~col("array"), col("state").is_in(MAY_RETURN))
        for where in _among(conn, again):
            conn.execute(ended_jobs.delete().where(due, where))
        conn.execute(ended_jobs.update().where(due).values(due=None))
        if facts := _facts(conn, ended):
            balances = funds.of(person_id, ended["project_id"].unique())
            queue(conn, settings, "jobs", {person_id: facts | {"balances": balances}}, now)


def _among(conn: Connection, jobs: pl.DataFrame) -> list[ColumnElement[bool]]:
    by_cluster = jobs.partition_by("cluster", as_dict=True).items()
    return [(j.cluster == cluster) & bulk.among(conn, j.job, rows["job"]) for (cluster,), rows in by_cluster]


def _unfinished(conn: Connection, person_id: int, jobs: pl.DataFrame, now: int) -> pl.DataFrame:
    """The jobs that still have a task running, or a hold for a queued one."""
    running = _as_jobs(conn, r.person_id == person_id, r.end == FOREVER).select("cluster", "job")
    held = select(holds.c.cluster, holds.c.job).where(bulk.among(conn, holds.c.job, jobs["job"]), holds.c.expires > now)
    queued = bulk.load(conn, held.where(holds.c.cluster.in_(jobs["cluster"].unique())))
    return jobs.join(pl.concat([running, queued]), on=["cluster", "job"], how="semi")


def _facts(conn: Connection, ended: pl.DataFrame) -> dict[str, Any] | None:
    """The total, and the jobs that drew most energy."""
    e = run_entries.c
    query = select(e.run.label("id"), e.unit, *(e[name] for name in TOTALS)).where(bulk.among(conn, e.run, ended["id"]))
    ended = ended.with_columns(key=pl.format("{} {}", "cluster", "job"))
    if (posted := bulk.load(conn, query).join(ended.select("id", "key"), on="id")).is_empty():
        return None
    sums, names = sums_by(posted), parties.names(conn, "project", ended["project_id"].unique())

    def job(key: str) -> dict[str, Any]:
        tasks = ended.filter(key=key).unique("task", keep="last", maintain_order=True)
        last = tasks.row(-1, named=True)
        return {
            "job_id": last["job"] if last["array"] else last["label"] or last["job"],
            **{name: last[name] for name in ("cluster", "name", "array", "run_id")},
            "project": names[last["project_id"]],
            "tasks": len(tasks),
            "states": dict(sorted(tasks["state"].replace("", "ENDED").value_counts().rows())),
            **sums[key],
        }

    largest = sorted(sums, key=lambda key: -sums[key]["energy_j"])[:LISTED]
    return {"count": len(sums), "total": sums_by(posted.with_columns(key=0))[0], "jobs": [*map(job, largest)]}
