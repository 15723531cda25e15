"""Batches on disk: one compressed row each, until they are compacted into blocks."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, exists, select

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.core.chains import Chain, link
from joulebook.core.holdings import HOOK_SLACK, REACH
from joulebook.core.units import FOREVER, HOUR
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import FRESH, batches, periods, placements, stale_hours
from joulebook.errors import Forbidden, JoulebookError
from joulebook.readings import blocks, codec, wire
from joulebook.readings.queue import AT_ONCE, COMPLETE_AFTER
from joulebook.runs.queue import meter_from

QUEUED_AT_ONCE = 5000
BYTES_AT_ONCE = 2**16  # of numbers: they stay in the CPU's cache
_BLOCKS = batches.alias("blocks")
_REVOKED = "SELECT id FROM tokens WHERE revoked_at IS NOT NULL"
_SOONER = "ON CONFLICT (cluster, node, hour) DO UPDATE SET due = excluded.due WHERE excluded.due < stale_hours.due"
_LOOSE = 'ON CONFLICT (cluster, node, "end") DO UPDATE SET loose = TRUE WHERE NOT periods.loose'


class Row(NamedTuple):
    cluster: str
    node: str
    start: int
    end: int
    digest: int
    data: bytes
    fresh: bool = True


def prepare(caller: Caller, cluster: str, body: bytes) -> Row:
    (row,) = prepare_all([(caller, cluster, body)])
    if isinstance(row, JoulebookError):
        raise row
    return row


def prepare_all(sent: Sequence[tuple[Caller, str, bytes]]) -> list[Row | JoulebookError]:
    """Each batch's row, or why it is refused. The numbers of batches of one length are checked and packed together."""
    results: dict[int, Row | JoulebookError] = {}
    alike: dict[int, dict[int, tuple[str, wire.Received]]] = {}
    now, size = clock.now(), 0
    for k, (caller, cluster, body) in enumerate(sent):
        try:
            batch = wire.receive(body)
            if caller.role == "node" and batch.outline.node != caller.name:
                raise Forbidden(f"the token is for node {caller.name}, not {batch.outline.node}")
        except JoulebookError as error:
            results[k] = _bare(error)
        else:
            alike.setdefault(batch.instants, {})[k] = cluster, batch
            size += len(batch.numbers)
        if size > BYTES_AT_ONCE or k == len(sent) - 1:
            for group in alike.values():
                results.update(zip(group, _rows(list(group.values()), now), strict=True))
            alike, size = {}, 0
    return [results[k] for k in range(len(sent))]


def _rows(group: list[tuple[str, wire.Received]], now: int) -> list[Row | JoulebookError]:
    try:
        values = wire.checked([batch for _, batch in group], now)
    except JoulebookError as error:
        return [_bare(error)] if len(group) == 1 else [row for one in group for row in _rows([one], now)]
    rows: list[Row | JoulebookError] = []
    packed, first = codec.pack_batches(values, [(batch.outline.rows, batch.outline.layout) for _, batch in group]), 0
    for (cluster, (outline, _, _)), data in zip(group, packed, strict=True):
        rows.append(Row(cluster, outline.node, values.item(first, 0), values.item(first, -1), digest_of(data), data))
        first += outline.rows
    return rows


def _bare(error: JoulebookError) -> JoulebookError:
    """Without its traceback, which would keep all that was parsed."""
    return type(error)(*error.args)


def save(db: Database, sent: Sequence[tuple[Caller, Row]]) -> set[int | None]:
    """Store many batches with one sync to disk. Returns the revoked tokens, whose batches were left out."""
    with db.append() as conn:
        ids = ", ".join({f"{caller.token_id or 0:d}" for caller, _ in sent} | {"0"})  # a built query costs far more
        revoked = set(conn.exec_driver_sql(f"{_REVOKED} AND id IN ({ids})").scalars())
        rows = [row for caller, row in sent if caller.token_id not in revoked]
        bulk.insert_new(conn, batches, Row._fields, rows)
    return revoked


def digest_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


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


_STORED = (
    select(batches.c.id, batches.c.data, batches.c.digest)
    .where(batches.c.cluster == bindparam("cluster"), batches.c.node == bindparam("node"), ~batches.c.fresh)
    .where(batches.c.end.between(bindparam("start"), bindparam("latest")), batches.c.start <= bindparam("end"))
)


def of_period(conn: Connection, cluster: str, node: str, end: int) -> Sequence[Any]:
    """The `id`, `data` and `digest` of its block and its loose batches."""
    span = {"start": end - blocks.PERIOD + 1, "end": end, "latest": end}
    return conn.execute(_STORED, {"cluster": cluster, "node": node, **span}).all()


def load(conn: Connection, cluster: str, node: str, start: int, end: int) -> list[Chain]:
    """All that can bear on a span."""
    start, end = start - REACH, end + REACH
    span = {"start": start, "end": end, "latest": end + wire.MAX_SPAN + blocks.PERIOD}
    rows = conn.execute(_STORED, {"cluster": cluster, "node": node, **span})
    return link(chain for _, data, digest in rows for chain in blocks.decode(data, digest, start, end))
