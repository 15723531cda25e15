"""The stored books of each node-hour, brought up to date."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, Table, bindparam, select

from joulebook.core.attribution import METERED
from joulebook.core.catalog import Catalog
from joulebook.core.pricing import Profile
from joulebook.db import bulk
from joulebook.db.schema import awaited, hours, profiles, runs, stale_hours
from joulebook.readings import codec
from joulebook.readings.attribute import Hour, Key, work_out
from joulebook.runs.queue import queue_runs

HOURS_AT_ONCE = 240
KEY = ["cluster", "node", "hour"]
_PROFILES = select(profiles.c.segment, profiles.c.data).where(*(profiles.c[name] == bindparam(name) for name in KEY))


def refresh(conn: Connection, catalog: Catalog) -> bool:
    """Attribute some stale hours, and queue the runs whose part changed; true if there may be more."""
    keys = [(c, n, h) for c, n, h in conn.execute(select(stale_hours).order_by(*stale_hours.c).limit(HOURS_AT_ONCE))]
    if not keys:
        return False
    worked = dict(work_out(conn, catalog, keys))
    old = {(*key, *row) for key in keys for row in stored_profiles(conn, key).items()}
    new = [
        (*key, segment, codec.pack(table)) for key, hour in worked.items() for segment, table in hour.profiles.items()
    ]
    for table in (stale_hours, hours, profiles, awaited):
        _clear(conn, table, keys)
    bulk.insert_rows(conn, hours, hours.columns.keys(), [(*key, *summary(hour)) for key, hour in worked.items()])
    bulk.insert_rows(conn, profiles, [*KEY, "segment", "data"], new)
    bulk.insert_rows(
        conn, awaited, [*KEY, "job"], [(*key, job) for key, hour in worked.items() for job in hour.awaited]
    )
    queue_runs(conn, bulk.among(conn, runs.c.id, {row[3] for row in old.symmetric_difference(new)}))
    return len(keys) == HOURS_AT_ONCE


def summary(hour: Hour) -> tuple[int, int, int, int, str | None, str | None]:
    """The columns of `hours` after its key."""
    on_runs = sum(int(table[METERED].sum()) for table in hour.profiles.values())
    set_aside = json.dumps([vars(jump) for jump in hour.set_aside]) if hour.set_aside else None
    return hour.meter, on_runs, hour.unmatched, hour.site, set_aside, hour.problem


def stored_profiles(conn: Connection, key: Key) -> dict[int, bytes]:
    return dict(conn.execute(_PROFILES, dict(zip(KEY, key, strict=True))).all())


def profiles_of(conn: Connection, segments: Sequence[int]) -> list[Profile]:
    p = profiles.c
    query = select(p.segment, p.node, p.data).where(bulk.among(conn, p.segment, segments))
    rows = conn.execute(query.order_by(p.segment, p.node, p.hour))
    return [Profile(segment, node, codec.unpack(data)[0]) for segment, node, data in rows]


def _clear(conn: Connection, table: Table, keys: list[Key]) -> None:
    statement = table.delete().where(*(table.c[name] == bindparam(name) for name in KEY))
    conn.execute(statement, [dict(zip(KEY, key, strict=True)) for key in keys])
