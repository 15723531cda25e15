"""The stored books of each node-hour, brought up to date."""

import json
from typing import Any

import polars as pl
from sqlalchemy import Connection, bindparam, select

from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.queues.runs import queue_runs
from joulebook.books.facts.queues.tables import stale_hours
from joulebook.books.facts.readings import codec
from joulebook.books.facts.readings.profiles import KEY, stored_profiles
from joulebook.books.facts.readings.tables import awaited, cluster_hours, hours, profiles
from joulebook.books.facts.runs.tables import runs
from joulebook.books.settlement.attribute import Hour, work_out
from joulebook.core.accounting.attribution import METERED
from joulebook.core.accounting.units import Ints
from joulebook.db import bulk
from joulebook.db.database import Change

HOURS_AT_ONCE = 240
_BOOKS = select(*(hours.c[c.name] for c in cluster_hours.c)).where(*(hours.c[name] == bindparam(name) for name in KEY))


def refresh(conn: Connection, due_by: int, most: int = HOURS_AT_ONCE) -> Change | None:
    """Attribute some stale hours, and queue the runs whose part changed."""
    h = stale_hours.c
    first = select(h.cluster, h.node, h.hour).where(h.due <= due_by).order_by(h.due, *stale_hours.primary_key)
    if not (keys := sorted((c, n, hour) for c, n, hour in conn.execute(first.limit(most)))):
        return None
    worked = dict(work_out(conn, load_catalog(conn), keys))
    summaries = [(*key, *summary(hour)) for key, hour in worked.items()]
    strangers = [(*key, job) for key, hour in worked.items() for job in hour.awaited]
    old = {(*key, *row) for key in keys for row in stored_profiles(conn, key).items()}
    new = {(*key, id_, codec.pack(table)) for key, hour in worked.items() for id_, table in hour.profiles.items()}
    # The same figures may have been packed otherwise, and then their runs are priced again to no effect.
    gone, added = old - new, sorted(new - old)
    moved = _moved(conn, summaries)

    def write(conn: Connection) -> None:
        for table in (stale_hours, hours, awaited):
            bulk.delete_rows(conn, table, KEY, keys)
        bulk.delete_rows(conn, profiles, [*KEY, "segment"], [row[:4] for row in gone])
        bulk.insert_rows(conn, hours, hours.columns.keys(), summaries)
        bulk.add_to(conn, cluster_hours, moved)
        bulk.insert_rows(conn, profiles, [*KEY, "segment", "data"], added)
        bulk.insert_rows(conn, awaited, [*KEY, "job"], strangers)
        if gone or added:
            queue_runs(conn, bulk.among(conn, runs.c.id, {row[3] for row in (*gone, *added)}))

    return Change(write, more=len(keys) == most)


def _moved(conn: Connection, summaries: list[tuple[Any, ...]]) -> pl.DataFrame:
    """What these rows of `hours`, in place of the stored ones, add to their clusters' sums."""
    rows = [(cluster, hour, *books) for cluster, _, hour, *books, _, _ in summaries]
    for key in summaries:
        stored = conn.execute(_BOOKS, dict(zip(KEY, key, strict=False)))
        rows += [(cluster, hour, *(-mj for mj in books)) for cluster, hour, *books in stored]
    return pl.DataFrame(rows, cluster_hours.c.keys(), orient="row").group_by("cluster", "hour").sum()


def summary(hour: Hour) -> tuple[int, int, int, int, str | None, str | None]:
    """The columns of `hours` after its key."""
    set_aside = json.dumps([vars(jump) for jump in hour.set_aside]) if hour.set_aside else None
    return hour.meter, on_runs(hour.profiles), hour.unmatched, hour.site, set_aside, hour.problem


def on_runs(parts: dict[int, Ints]) -> int:
    return sum(int(table[METERED].sum()) for table in parts.values())
