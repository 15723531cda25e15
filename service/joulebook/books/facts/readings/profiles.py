"""Stored profiles: the energy that attribution gave a run in each slot of a node-hour."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, select

from joulebook.books.facts.readings import codec
from joulebook.books.facts.readings.tables import profiles
from joulebook.core.accounting.pricing import Profile
from joulebook.db import bulk

Key = tuple[str, str, int]  # cluster, node, hour
KEY = ["cluster", "node", "hour"]
_PROFILES = select(profiles.c.segment, profiles.c.data).where(*(profiles.c[name] == bindparam(name) for name in KEY))


def stored_profiles(conn: Connection, key: Key) -> dict[int, bytes]:
    return dict(conn.execute(_PROFILES, dict(zip(KEY, key, strict=True))).all())


def profiles_of(conn: Connection, segments: Sequence[int]) -> list[Profile]:
    p = profiles.c
    query = select(p.segment, p.node, p.data).where(bulk.among(conn, p.segment, segments))
    rows = conn.execute(query.order_by(p.segment, p.node, p.hour))
    return [Profile(segment, node, codec.unpack(data)[0]) for segment, node, data in rows]
