"""Batches on disk: one compressed row each, until they are compacted into blocks."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, FromClause, Select, column, select

from joulebook.books.facts.readings import blocks
from joulebook.books.facts.readings.tables import batches
from joulebook.core.accounting.chains import Chain, link
from joulebook.core.accounting.holdings import REACH
from joulebook.core.accounting.units import DAY
from joulebook.db import lookups

MAX_SPAN = 32 * DAY  # of one batch


class Row(NamedTuple):
    cluster: str
    node: str
    start: int
    end: int
    digest: int
    data: bytes
    fresh: bool = True


class Span(NamedTuple):
    """Some time on one node."""

    cluster: str
    node: str
    start: int
    end: int


def digest_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def _overlapping(wanted: FromClause) -> Select[*tuple[Any, ...]]:
    b, w = batches.c, wanted.c
    found = select(w.number, b.id, b.data, b.digest).where(lookups.matching(batches, wanted, "cluster", "node"))
    return found.where(~b.fresh, b.end.between(w.start, w.latest), b.start <= w.end)


_STORED = lookups.lookup(
    [column("number", BigInteger), *batches.c["cluster", "node", "start", "end"], column("latest", BigInteger)],
    _overlapping,
)


def of_period(conn: Connection, cluster: str, node: str, end: int) -> Sequence[Any]:
    """Return the `id`, `data` and `digest` of a period's block, and of its batches that are not yet in the block."""
    return _STORED(conn, [(0, cluster, node, end - blocks.PERIOD + 1, end, end)])


def around(conn: Connection, spans: Sequence[Span]) -> list[list[tuple[bytes, int]]]:
    """For each span, return the `data` and `digest` of the rows with all the readings that can affect it."""
    wanted = (
        (k, span.cluster, span.node, span.start - REACH, span.end + REACH, span.end + REACH + MAX_SPAN + blocks.PERIOD)
        for k, span in enumerate(spans)
    )
    found: list[list[tuple[bytes, int]]] = [[] for _ in spans]
    for number, _, data, digest in _STORED(conn, wanted):
        found[number].append((data, digest))
    return found


def decode(rows: Sequence[tuple[bytes, int]], span: Span) -> list[Chain]:
    return link(blocks.decode(rows, span.start - REACH, span.end + REACH))


def load(conn: Connection, cluster: str, node: str, start: int, end: int) -> list[Chain]:
    """Load all of a node's readings that can affect a span."""
    span = Span(cluster, node, start, end)
    return decode(around(conn, [span])[0], span)
