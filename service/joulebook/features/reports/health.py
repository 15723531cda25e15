"""The meters as a whole: where their energy went, and which collectors need a look."""

from typing import Any

import polars as pl
from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.facts.readings.tables import SET_ASIDE, batches, cluster_hours, hours
from joulebook.core.accounting.specs import Site
from joulebook.core.accounting.units import DAY, HOUR, SECOND
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.features.reports.filters import Period
from joulebook.features.reports.meters import BOOKS, Books, Jump, clusters_of, jumps, node_names
from joulebook.support import clock

SILENT_AFTER = 15 * 60 * SECOND
LISTED = 50


class Day(Books):
    day: str


class Metered(TypedDict):
    total: Books
    days: list[Day]


class Silent(TypedDict):
    cluster: str
    node: str
    last_reading: str


class Gap(TypedDict):
    cluster: str
    node: str
    hours: int


class SetAside(Jump):
    """A meter's jump; or a whole hour, with its `problem`."""

    cluster: str
    node: str
    problem: str | None


class Collectors(TypedDict):
    """Each list has the latest or longest 50. A node is silent after 15 minutes; gaps are the hours with no
    readings between two, in the last day, that have some; readings set aside are those of the last 30 days."""

    nodes: int
    silent_nodes: int
    nodes_with_gaps: int
    silent: list[Silent]
    gaps: list[Gap]
    set_aside: list[SetAside]


@operation()
def metered(db: Database, caller: Caller, request: Period) -> Metered:
    """All the meters' energy, by the day on which it was drawn."""
    with db.read() as conn:
        found = [_by_day(conn, cluster, site, request) for cluster, site in clusters_of(conn, caller).items()]
    figures = {f"{name}_j": pl.sum(f"{name}_mj") / 1000 for name in BOOKS}
    days: Any = pl.concat(found).group_by("day").agg(**figures).sort("day").to_dicts() if found else []
    days = [day for day in days if day["meter_j"]]
    total: Any = {name: float(sum(day[name] for day in days)) for name in figures}
    return Metered(total=total, days=days)


def _by_day(conn: Connection, cluster: str, site: Site, period: Period) -> pl.DataFrame:
    h, (start, end) = cluster_hours.c, period.instants(site)
    rows = bulk.load(conn, select(cluster_hours).where(h.cluster == cluster, h.hour >= start, h.hour < end))
    local = pl.col("hour").cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(site.timezone)
    return rows.with_columns(day=local.dt.strftime("%Y-%m-%d"))


@operation()
def collectors(db: Database, caller: Caller) -> Collectors:
    """Silent collectors, gaps in their readings, and readings that were not believed."""
    now, h = clock.now(), hours.c
    with db.read() as conn:
        clusters = clusters_of(conn, caller)
        nodes = [node for cluster in clusters for node in heard_from(conn, cluster, now)]
        query = select(hours).where(SET_ASIDE, h.hour > now - 30 * DAY, h.cluster.in_(clusters))
        refused = conn.execute(query.order_by(h.hour.desc()).limit(LISTED)).all()
    silent = sorted((node for node in nodes if node[2] < now - SILENT_AFTER), key=lambda node: -node[2])
    gaps = [Gap(cluster=c, node=node, hours=missing) for c, node, _, missing in nodes if missing]
    set_aside = [
        SetAside(**jump, cluster=row.cluster, node=row.node, problem=row.problem)
        for row in refused
        for jump in (jumps(row.set_aside) if row.set_aside else [_whole_hour(row.hour)])
    ]
    return Collectors(
        nodes=len(nodes),
        silent_nodes=len(silent),
        nodes_with_gaps=len(gaps),
        silent=[Silent(cluster=c, node=node, last_reading=clock.iso(last)) for c, node, last, _ in silent[:LISTED]],
        gaps=sorted(gaps, key=lambda gap: -gap["hours"])[:LISTED],
        set_aside=set_aside[:LISTED],
    )


def _whole_hour(hour: int) -> Jump:
    return Jump(meter="", start=clock.iso(hour), end=clock.iso(hour + HOUR), energy_j=0)


def heard_from(conn: Connection, cluster: str, now: int) -> list[tuple[str, str, int, int | None]]:
    """Each node with its last reading and its missing hours."""
    b, h, walk = batches.c, hours.c, node_names(batches, cluster)
    last = select(func.max(b.end)).where(b.cluster == cluster, b.node == walk.c.node)
    missing = select((func.max(h.hour) - func.min(h.hour)) // HOUR + 1 - func.count())
    missing = missing.where(h.cluster == cluster, h.node == walk.c.node, h.hour >= now - DAY, h.meter_mj > 0)
    query = select(walk.c.node, last.scalar_subquery(), missing.scalar_subquery())
    return [(cluster, node, latest, gap) for node, latest, gap in conn.execute(query)]
