"""Where each node's metered energy went, and what was set aside."""

import json

from pydantic import Field
from sqlalchemy import Connection, and_, false, func, or_, select, tuple_
from typing_extensions import TypedDict

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.core.specs import Site
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import batches, hours
from joulebook.fields import PRINTABLE
from joulebook.paging import Limit, Page, paged
from joulebook.reports.filters import Period
from joulebook.sites.store import load_catalog

BOOKS = ("meter", "runs", "site", "unmatched")


class MetersRequest(Period):
    cursor: str | None = Field(None, max_length=300, pattern=PRINTABLE)
    limit: Limit = 1000


class Jump(TypedDict):
    meter: str
    start: str
    end: str
    energy_j: float


class Books(TypedDict):
    """`meter_j` = `runs_j` + `site_j` + `unmatched_j`, by the hour in which it was drawn."""

    meter_j: float
    runs_j: float
    site_j: float
    unmatched_j: float


class Node(Books):
    cluster: str
    node: str
    last_reading: str
    set_aside: list[Jump]


def clusters_of(conn: Connection, caller: Caller) -> dict[str, Site]:
    """Those that are wholly the caller's, each with the site whose calendar it goes by."""
    catalog = load_catalog(conn, allow_empty=True)
    sites = catalog.at(clock.now()).sites
    homes = {version.spec.cluster: catalog.sites_of(version.spec.cluster) for version in catalog.machines}
    return {c: sites[min(names)].spec for c, names in homes.items() if caller.site is None or names == {caller.site}}


def jumps(set_aside: str) -> list[Jump]:
    return [
        Jump(meter=j["meter"], start=clock.iso(j["start"]), end=clock.iso(j["end"]), energy_j=j["energy_j"])
        for j in json.loads(set_aside)
    ]


def page(db: Database, caller: Caller, request: MetersRequest) -> Page[Node]:
    caller.require()
    h = hours.c
    with db.read() as conn:
        periods = {cluster: request.instants(site) for cluster, site in clusters_of(conn, caller).items()}
        spans = [and_(h.cluster == cluster, h.hour >= start, h.hour < end) for cluster, (start, end) in periods.items()]
        cluster, _, node = (request.cursor or "").partition(":")
        where = or_(false(), *spans) & (tuple_(h.cluster, h.node) > tuple_(cluster, node))
        last = select(func.max(batches.c.end)).where(batches.c.cluster == h.cluster, batches.c.node == h.node)
        sums = (bulk.total(h[f"{name}_mj"]) for name in BOOKS)
        query = select(h.cluster, h.node, last.scalar_subquery(), *sums).where(where)
        rows = conn.execute(
            query.group_by(h.cluster, h.node).order_by(h.cluster, h.node).limit(request.limit + 1)
        ).all()
        odd = conn.execute(
            select(h.cluster, h.node, h.set_aside).where(where, h.set_aside.is_not(None)).order_by(h.hour)
        ).all()
    nodes = {
        (cluster, node): Node(
            cluster=cluster,
            node=node,
            last_reading=clock.iso(latest),
            meter_j=meter / 1000,
            runs_j=runs / 1000,
            site_j=site / 1000,
            unmatched_j=unmatched / 1000,
            set_aside=[],
        )
        for cluster, node, latest, meter, runs, site, unmatched in rows
    }
    for cluster, node, listed in odd:
        if (cluster, node) in nodes:
            nodes[cluster, node]["set_aside"] += jumps(listed)
    return paged(list(nodes.values()), request.limit, lambda k: ":".join(rows[k][:2]))
