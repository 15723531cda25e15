"""Which runs were on which node, and the runs whose charge is out of date."""

import polars as pl
from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, exists, literal, select

from joulebook.books.access import causes
from joulebook.books.facts.queues.hours import queue_spans
from joulebook.books.facts.queues.tables import metered_clusters, placements, stale_runs, stuck_runs
from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting.allocation import by_node
from joulebook.core.accounting.holdings import REACH
from joulebook.core.accounting.units import FOREVER
from joulebook.db import bulk

WHEREABOUTS = select(runs.c.id, runs.c.cluster, runs.c.nodes, runs.c.since, runs.c.end)
PROGRESS = {"elapsed", "cpu_s", "energy_j", "revised_at"}


def queue_runs(conn: Connection, where: ColumnElement[bool], cause_id: int | None = None) -> None:
    cause = literal(cause_id or causes.id_of(conn), BigInteger)
    found = select(runs.c.id, cause, runs.c.cluster).where(where, runs.c.final)
    conn.execute(bulk.insert_missing(conn, stale_runs, found, latest="cause_id"))
    concerned = exists().where(runs.c.id == stuck_runs.c.segment, where)
    conn.execute(stuck_runs.update().where(concerned).values(retry_at=0))


def dequeue_runs(conn: Connection, segments: pl.Series) -> None:
    """Take the segments of runs that have just been charged off the queue."""
    for table in (stale_runs, stuck_runs):
        conn.execute(table.delete().where(bulk.among(conn, table.c.segment, segments)))


def queued_causes(conn: Connection, rows: pl.DataFrame) -> dict[int, int]:
    """Return the id of the cause for which each run was queued. `rows` are the runs' segments."""
    query = select(stale_runs.c.segment.label("id"), stale_runs.c.cause_id).where(stale_runs.c.cause_id.is_not(None))
    queued = bulk.load(conn, query.where(bulk.among(conn, stale_runs.c.segment, rows["id"])))
    return dict(rows.join(queued, on="id", maintain_order="left").select("run", "cause_id").iter_rows())


def revisit(conn: Connection, where: ColumnElement[bool]) -> None:
    """Queue runs to be priced again, and their hours to be attributed again."""
    queue_runs(conn, where)
    queue_spans(conn, _by_node(bulk.load(conn, WHEREABOUTS.where(where))))


def metered_since(conn: Connection, cluster: str) -> int:
    """Return the time from which the cluster's runs may have readings. A run that ended earlier has none."""
    since = conn.scalar(select(metered_clusters.c.since).where(metered_clusters.c.cluster == cluster))
    return FOREVER + 1 if since is None else since


def meter_from(conn: Connection, cluster: str, hour: int) -> None:
    """Note that the cluster has readings from `hour` on, and record the nodes of the runs that they may cover."""
    since, before = hour - REACH, metered_since(conn, cluster)
    if since < before:
        found = WHEREABOUTS.where(runs.c.cluster == cluster, runs.c.end >= since, runs.c.end < before)
        bulk.insert(conn, placements, _by_node(bulk.load(conn, found)))
        bulk.upsert(conn, metered_clusters, pl.DataFrame({"cluster": [cluster], "since": [since]}), "excluded.{0}")


def move(conn: Connection, old: pl.DataFrame, new: pl.DataFrame) -> None:
    """Replace the placements of the `old` rows with those of the `new`, and queue the hours of both."""
    # Skip running jobs that have only made progress, as that changes no run's part of any hour.
    held = [name for name in runs.columns.keys() if name not in PROGRESS]  # noqa: SIM118
    running = old.filter(pl.col("end") == FOREVER).join(new, on=held, how="semi", nulls_equal=True)["id"].implode()
    old, new = (_by_node(rows.filter(~pl.col("id").is_in(running))) for rows in (old, new))
    if len(old):
        key = placements.primary_key.columns
        conn.execute(
            placements.delete().where(*(c == bindparam(c.name) for c in key)),
            old.select(key.keys()).to_dicts(),
        )
    bulk.insert(conn, placements, new)
    queue_spans(conn, pl.concat([old, new]))


def _by_node(rows: pl.DataFrame) -> pl.DataFrame:
    return by_node(rows).select("cluster", "node", "end", "since", segment="id")
