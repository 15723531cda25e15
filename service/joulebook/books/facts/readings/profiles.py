"""Stored profiles: the energy that attribution gave a run in each slot of a node-hour."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, bindparam, select

from joulebook.books.facts.readings import codec
from joulebook.books.facts.readings.tables import profiles
from joulebook.core.accounting.attribution import PROFILE_ROWS
from joulebook.core.accounting.pricing import Profile
from joulebook.core.accounting.units import Ints
from joulebook.db import bulk

Key = tuple[str, str, int]  # cluster, node, hour
KEY = ["cluster", "node", "hour"]
_PROFILES = select(profiles.c.segment, profiles.c.data).where(*(profiles.c[name] == bindparam(name) for name in KEY))


def stored_profiles(conn: Connection, key: Key) -> dict[int, bytes]:
    return dict(conn.execute(_PROFILES, dict(zip(KEY, key, strict=True))).all())


def profiles_of(conn: Connection, segments: Sequence[int]) -> list[Profile]:
    p = profiles.c
    query = select(p.segment, p.node, p.data).where(bulk.among(conn, p.segment, segments))
    rows = conn.execute(query.order_by(p.segment, p.node, p.hour)).all()
    tables = codec.unpack_all(row.data for row in rows)
    return [Profile(row.segment, row.node, _padded(table)) for row, (table, _) in zip(rows, tables, strict=True)]


def unpack_profile(data: bytes) -> Ints:
    return _padded(codec.unpack(data)[0])


def _padded(table: Ints) -> Ints:
    """A profile from an earlier edition of the rules has fewer rows. The missing ones are 0."""
    return table if len(table) == PROFILE_ROWS else np.pad(table, [(0, PROFILE_ROWS - len(table)), (0, 0)])
