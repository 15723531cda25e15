"""The node-hours whose attribution is out of date."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, select

from joulebook.db import bulk
from joulebook.db.schema import hours, stale_hours


def queue_hours(
    conn: Connection,
    where: ColumnElement[bool],
    values: Sequence[dict[str, Any]] | None = None,
    of: Table = hours,
) -> None:
    """Queue the hours that match: once, or for each set of `values` of the condition's parameters."""
    found = select(of.c.cluster, of.c.node, of.c.hour).where(where)
    if values is None or values:
        conn.execute(bulk.insert_missing(conn, stale_hours, found), values)
