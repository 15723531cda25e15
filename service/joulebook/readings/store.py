"""Batches on disk: one compressed row each."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.core.holdings import REACH
from joulebook.core.readings import Batch
from joulebook.core.units import HOUR
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import FRESH, batches, stale_hours, tokens
from joulebook.errors import Forbidden
from joulebook.readings import codec, wire
from joulebook.runs.queue import meter_from

QUEUED_AT_ONCE = 5000


class Row(NamedTuple):
    cluster: str
    node: str
    start: int
    end: int
    digest: int
    data: bytes
    fresh: bool = True


def prepare(caller: Caller, cluster: str, body: bytes) -> Row:
    node, batch = wire.parse(body, clock.now())
    if caller.role == "node" and node != caller.name:
        raise Forbidden(f"the token is for node {caller.name}, not {node}")
    data = codec.encode(batch)
    digest = int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
    return Row(cluster, node, int(batch.t[0]), int(batch.t[-1]), digest, data)


def save(db: Database, sent: Sequence[tuple[Caller, Row]]) -> set[int | None]:
    """Store many batches with one sync to disk. Returns the revoked tokens, whose batches were left out."""
    with db.append() as conn:
        theirs = bulk.among(conn, tokens.c.id, {caller.token_id for caller, _ in sent})
        revoked = set(conn.scalars(select(tokens.c.id).where(theirs, tokens.c.revoked_at.is_not(None))))
        rows = [row for caller, row in sent if caller.token_id not in revoked]
        bulk.insert_rows(conn, batches, Row._fields, rows, bulk.IGNORE)
    return revoked


def queue_fresh(conn: Connection) -> bool:
    """Queue the hours of new batches; true if there may be more."""
    b = batches.c
    rows = conn.execute(select(b.id, b.cluster, b.node, b.start, b.end).where(FRESH).limit(QUEUED_AT_ONCE)).all()
    touched = {
        (cluster, node, hour * HOUR)
        for _, cluster, node, start, end in rows
        for hour in range((start - REACH) // HOUR, (end + REACH) // HOUR + 1)
    }
    for cluster in {cluster for cluster, _, _ in touched}:
        meter_from(conn, cluster, min(hour for of, _, hour in touched if of == cluster))
    bulk.insert_rows(conn, stale_hours, ["cluster", "node", "hour"], sorted(touched), bulk.IGNORE)
    conn.execute(batches.update().where(bulk.among(conn, b.id, [row.id for row in rows])).values(fresh=False))
    return len(rows) == QUEUED_AT_ONCE


_OVERLAPPING = (
    select(batches.c.data)
    .where(batches.c.cluster == bindparam("cluster"), batches.c.node == bindparam("node"), ~batches.c.fresh)
    .where(batches.c.end.between(bindparam("start"), bindparam("latest")), batches.c.start <= bindparam("end"))
    .order_by(batches.c.end, batches.c.start, batches.c.digest)
)


def load(conn: Connection, cluster: str, node: str, start: int, end: int) -> list[Batch]:
    """In an order that does not depend on when they arrived."""
    span = {"start": start - REACH, "end": end + REACH, "latest": end + REACH + wire.MAX_SPAN}
    return [codec.decode(data) for data in conn.scalars(_OVERLAPPING, {"cluster": cluster, "node": node, **span})]
