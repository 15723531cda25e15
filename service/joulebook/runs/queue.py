"""Which runs were on which node, and the runs whose charge is out of date."""

import polars as pl
from sqlalchemy import ColumnElement, Connection, bindparam, select

from joulebook.core.holdings import REACH
from joulebook.core.hostlists import expand
from joulebook.core.units import FOREVER, HOUR
from joulebook.db import bulk
from joulebook.db.schema import hours, metered_clusters, placements, runs, stale_runs
from joulebook.readings.queue import queue_hours

WHEREABOUTS = select(runs.c.id, runs.c.cluster, runs.c.nodes, runs.c.since, runs.c.end)


def queue_runs(conn: Connection, where: ColumnElement[bool]) -> None:
    conn.execute(bulk.insert_missing(conn, stale_runs, select(runs.c.id).where(where, runs.c.final)))


def revisit(conn: Connection, where: ColumnElement[bool]) -> None:
    """Queue runs, and their hours too."""
    queue_runs(conn, where)
    _queue_their_hours(conn, _by_node(bulk.load(conn, WHEREABOUTS.where(where))))


def metered_since(conn: Connection, cluster: str) -> int:
    """No reading can touch a run that ended before this."""
    since = conn.scalar(select(metered_clusters.c.since).where(metered_clusters.c.cluster == cluster))
    return FOREVER + 1 if since is None else since


def meter_from(conn: Connection, cluster: str, hour: int) -> None:
    """Place the runs that readings from `hour` on may touch."""
    since, before = hour - REACH, metered_since(conn, cluster)
    if since < before:
        found = WHEREABOUTS.where(runs.c.cluster == cluster, runs.c.end >= since, runs.c.end < before)
        bulk.insert(conn, placements, _by_node(bulk.load(conn, found)))
        bulk.upsert(conn, metered_clusters, pl.DataFrame({"cluster": [cluster], "since": [since]}), "excluded.{0}")


def move(conn: Connection, old: pl.DataFrame, new: pl.DataFrame) -> None:
    """Take rows off their nodes and put others on, and queue the hours of both."""
    old, new = _by_node(old), _by_node(new)
    if len(old):
        key = placements.primary_key.columns
        conn.execute(
            placements.delete().where(*(c == bindparam(c.name) for c in key)),
            old.select(key.keys()).to_dicts(),
        )
    bulk.insert(conn, placements, new)
    _queue_their_hours(conn, pl.concat([old, new]))


def _by_node(rows: pl.DataFrame) -> pl.DataFrame:
    lists = rows["nodes"].unique()
    names = pl.DataFrame(
        [(nodes, node) for nodes in lists for node in expand(nodes)],
        {"nodes": pl.String, "node": pl.String},
        orient="row",
    )
    return rows.join(names, on="nodes").select("cluster", "node", "end", "since", segment="id")


def _queue_their_hours(conn: Connection, placed: pl.DataFrame) -> None:
    spans = placed.select(
        of_cluster="cluster",
        of_node="node",
        first=(pl.col("since") - REACH) // HOUR * HOUR,
        last=(pl.col("end") + REACH) // HOUR * HOUR,
    ).unique()
    on_node = (hours.c.cluster == bindparam("of_cluster")) & (hours.c.node == bindparam("of_node"))
    queue_hours(conn, on_node & hours.c.hour.between(bindparam("first"), bindparam("last")), spans.to_dicts())
