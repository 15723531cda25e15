"""The meters as a whole: where their energy went, and which collectors need a look."""

from typing import Any, NamedTuple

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
    """Readings that were not believed: one meter's jump, or a whole hour that has a `problem`."""

    cluster: str
    node: str
    problem: str | None


class Collectors(TypedDict):
    """The collectors that need a look.

    Each list has the latest or longest 50. A node is silent after 15 minutes without readings. Its gaps are the hours
    of the last day that lack readings between two that have some. `set_aside` covers the last 30 days.
    """

    nodes: int
    silent_nodes: int
    nodes_with_gaps: int
    silent: list[Silent]
    gaps: list[Gap]
    set_aside: list[SetAside]


class Heard(NamedTuple):
    """When a node was last read, and how many hours of the last day lack readings between two that have some."""

    cluster: str
    node: str
    last_reading: int
    missing_hours: int | None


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
    silent = sorted(
        (node for node in nodes if node.last_reading < now - SILENT_AFTER), key=lambda node: -node.last_reading
    )
    gaps = [Gap(cluster=n.cluster, node=n.node, hours=n.missing_hours) for n in nodes if n.missing_hours]
    set_aside = [
        SetAside(**jump, cluster=row.cluster, node=row.node, problem=row.problem)
        for row in refused
        for jump in (jumps(row.set_aside) if row.set_aside else [_whole_hour(row.hour)])
    ]
    return Collectors(
        nodes=len(nodes),
        silent_nodes=len(silent),
        nodes_with_gaps=len(gaps),
        silent=[
            Silent(cluster=n.cluster, node=n.node, last_reading=clock.iso(n.last_reading)) for n in silent[:LISTED]
        ],
        gaps=sorted(gaps, key=lambda gap: -gap["hours"])[:LISTED],
        set_aside=set_aside[:LISTED],
    )


def _whole_hour(hour: int) -> Jump:
    return Jump(meter="", start=clock.iso(hour), end=clock.iso(hour + HOUR), energy_j=0)


def heard_from(conn: Connection, cluster: str, now: int) -> list[Heard]:
    b, h, walk = batches.c, hours.c, node_names(batches, cluster)
    last = select(func.max(b.end)).where(b.cluster == cluster, b.node == walk.c.node)
    missing = select((func.max(h.hour) - func.min(h.hour)) // HOUR + 1 - func.count())
    missing = missing.where(h.cluster == cluster, h.node == walk.c.node, h.hour >= now - DAY, h.meter_mj > 0)
    query = select(walk.c.node, last.label("last_reading"), missing.label("missing_hours"))
    return [Heard(cluster, **row._mapping) for row in conn.execute(query)]
