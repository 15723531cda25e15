"""Where each node's metered energy went, and what was set aside."""

import json
from datetime import timedelta

from pydantic import Field
from sqlalchemy import and_, false, func, or_, select, tuple_
from typing_extensions import TypedDict

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import batches, hours
from joulebook.fields import PRINTABLE
from joulebook.paging import Limit, Page, paged
from joulebook.reports.filters import Period
from joulebook.sites.store import load_catalog


class MetersRequest(Period):
    cursor: str | None = Field(None, max_length=300, pattern=PRINTABLE)
    limit: Limit = 1000


class Jump(TypedDict):
    meter: str
    start: str
    end: str
    energy_j: float


class Node(TypedDict):
    """`meter_j` = `runs_j` + `site_j` + `unmatched_j`, by the hour in which it was drawn."""

    cluster: str
    node: str
    last_reading: str
    meter_j: float
    runs_j: float
    site_j: float
    unmatched_j: float
    set_aside: list[Jump]


def page(db: Database, caller: Caller, request: MetersRequest) -> Page[Node]:
    caller.require()
    h = hours.c
    with db.read() as conn:
        catalog = load_catalog(conn)
        sites, spans = catalog.at(clock.now()).sites, []
        for cluster in {version.spec.cluster for version in catalog.machines}:
            names = catalog.sites_of(cluster)
            start, end = (
                sites[min(names)].spec.midnight(day) for day in (request.first, request.last + timedelta(days=1))
            )
            if caller.site is None or names == {caller.site}:
                spans.append(and_(h.cluster == cluster, h.hour >= start, h.hour < end))
        cluster, _, node = (request.cursor or "").partition(":")
        where = or_(false(), *spans) & (tuple_(h.cluster, h.node) > tuple_(cluster, node))
        last = select(func.max(batches.c.end)).where(batches.c.cluster == h.cluster, batches.c.node == h.node)
        sums = (bulk.total(h[f"{name}_mj"]) for name in ("meter", "runs", "site", "unmatched"))
        query = select(h.cluster, h.node, last.scalar_subquery(), *sums).where(where)
        rows = conn.execute(
            query.group_by(h.cluster, h.node).order_by(h.cluster, h.node).limit(request.limit + 1)
        ).all()
        jumps = conn.execute(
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
    for cluster, node, listed in jumps:
        if (cluster, node) in nodes:
            nodes[cluster, node]["set_aside"] += [
                Jump(
                    meter=j["meter"],
                    start=clock.iso(j["start"]),
                    end=clock.iso(j["end"]),
                    energy_j=j["energy_j"],
                )
                for j in json.loads(listed)
            ]
    return paged(list(nodes.values()), request.limit, lambda k: ":".join(rows[k][:2]))
