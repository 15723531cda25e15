"""Queueing the node-hours that new batches of readings bear on."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, exists, select

from joulebook.books.facts.queues.hours import AT_ONCE, COMPLETE_AFTER
from joulebook.books.facts.queues.runs import meter_from
from joulebook.books.facts.queues.tables import placements, stale_hours
from joulebook.books.facts.readings import blocks
from joulebook.books.facts.readings.tables import FRESH, batches, periods
from joulebook.core.accounting.holdings import HOOK_SLACK, REACH
from joulebook.core.accounting.units import FOREVER, HOUR
from joulebook.db import bulk
from joulebook.support import clock

QUEUED_AT_ONCE = 5000

_BLOCKS = batches.alias("blocks")

_SOONER = "ON CONFLICT (cluster, node, hour) DO UPDATE SET due = excluded.due WHERE excluded.due < stale_hours.due"

_LOOSE = 'ON CONFLICT (cluster, node, "end") DO UPDATE SET loose = TRUE WHERE NOT periods.loose'


def queue_fresh(conn: Connection, most: int = QUEUED_AT_ONCE) -> bool:
    """Queue the hours of new batches; true if there may be more."""
    b, p = batches.c, placements.c
    rows = conn.execute(select(b.id, b.cluster, b.node, b.start, b.end, b.digest).where(FRESH).limit(most)).all()
    if not rows:
        return False
    if again := _compacted_already(conn, rows):
        conn.execute(batches.delete().where(bulk.among(conn, b.id, again)))
    new = [row for row in rows if row.id not in again]
    for cluster in {row.cluster for row in new}:
        meter_from(conn, cluster, (min(row.start for row in new if row.cluster == cluster) - REACH) // HOUR * HOUR)
    these = bulk.among(conn, b.id, [row.id for row in new])
    ended = p.cluster == b.cluster, p.node == b.node, p.end.between(b.start, FOREVER - 1), p.since <= b.end
    awaited = set(conn.scalars(select(b.id).where(these, exists().where(*ended))))

    due: dict[tuple[str, str, int], int] = {}
    for id_, cluster, node, start, end, _ in new:
        for hour in range((start - REACH) // HOUR * HOUR, end + REACH + 1, HOUR):
            if id_ in awaited and start - HOOK_SLACK - HOUR < hour <= end + HOOK_SLACK:
                due[cluster, node, hour] = AT_ONCE
            else:
                due.setdefault((cluster, node, hour), hour + COMPLETE_AFTER)
    stale = [(*key, at) for key, at in sorted(due.items())]
    bulk.insert_rows(conn, stale_hours, stale_hours.columns.keys(), stale, _SOONER)
    loose = sorted({(row.cluster, row.node, blocks.period_of(row.end), True) for row in new})
    bulk.insert_rows(conn, periods, periods.columns.keys(), loose, _LOOSE)
    conn.execute(batches.update().where(these).values(fresh=False))
    return len(rows) == most


def _compacted_already(conn: Connection, rows: Sequence[Any]) -> set[int]:
    """Batches that are sent again, and that the table's own index no longer knows."""
    b, block, now = batches.c, _BLOCKS.c, clock.now()
    if not (late := {row.id: row.digest for row in rows if blocks.period_of(row.end) < now}):
        return set()
    around = block.end.between(b.end, b.end + blocks.PERIOD), block.start <= b.start, ~block.fresh
    query = select(block.id, b.id).where(block.cluster == b.cluster, block.node == b.node, *around)
    again: set[int] = set()
    for id_, pairs in groupby(sorted(conn.execute(query.where(bulk.among(conn, b.id, late)))), itemgetter(0)):
        known = set(blocks.digests(conn.execute(select(b.data).where(b.id == id_)).scalar_one()))
        again.update(batch for _, batch in pairs if late[batch] in known)
    return again
