"""Batches on disk: one compressed row each, until they are compacted into blocks."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from joulebook.books.facts.readings import blocks
from joulebook.books.facts.readings.tables import batches
from joulebook.core.accounting.chains import Chain, link
from joulebook.core.accounting.holdings import REACH
from joulebook.core.accounting.units import DAY

MAX_SPAN = 32 * DAY  # of one batch


class Row(NamedTuple):
    cluster: str
    node: str
    start: int
    end: int
    digest: int
    data: bytes
    fresh: bool = True


def digest_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


_STORED = (
    select(batches.c.id, batches.c.data, batches.c.digest)
    .where(batches.c.cluster == bindparam("cluster"), batches.c.node == bindparam("node"), ~batches.c.fresh)
    .where(batches.c.end.between(bindparam("start"), bindparam("latest")), batches.c.start <= bindparam("end"))
)


def of_period(conn: Connection, cluster: str, node: str, end: int) -> Sequence[Any]:
    """Return the `id`, `data` and `digest` of a period's block, and of its batches that are not yet in the block."""
    span = {"start": end - blocks.PERIOD + 1, "end": end, "latest": end}
    return conn.execute(_STORED, {"cluster": cluster, "node": node, **span}).all()


def load(conn: Connection, cluster: str, node: str, start: int, end: int) -> list[Chain]:
    """Load all of a node's readings that can affect a span."""
    start, end = start - REACH, end + REACH
    span = {"start": start, "end": end, "latest": end + MAX_SPAN + blocks.PERIOD}
    rows = conn.execute(_STORED, {"cluster": cluster, "node": node, **span})
    return link(chain for row in rows for chain in blocks.decode(row.data, row.digest, start, end))
