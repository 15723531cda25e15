"""Checking the batches that nodes send, and saving them."""

from collections.abc import Sequence

from sqlalchemy import select

from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import tokens
from joulebook.books.facts.readings import codec
from joulebook.books.facts.readings.store import Row, digest_of
from joulebook.books.facts.readings.tables import batches
from joulebook.books.intake.readings import wire
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.errors import Forbidden, JoulebookError

BYTES_AT_ONCE = 2**16  # of numbers: they stay in the CPU's cache

# Compiled once, as building a query for each save would take far longer than running it.
_REVOKED_AMONG = f"{select(tokens.c.id).where(tokens.c.revoked_at.is_not(None))} AND {tokens.c.id} IN"


def prepare(caller: Caller, cluster: str, body: bytes) -> Row:
    (row,) = prepare_all([(caller, cluster, body)])
    if isinstance(row, JoulebookError):
        raise row
    return row


def prepare_all(sent: Sequence[tuple[Caller, str, bytes]]) -> list[Row | JoulebookError]:
    """Return each batch's row, or the error that refuses it.

    Batches of equal length are checked and packed together.
    """
    results: dict[int, Row | JoulebookError] = {}
    alike: dict[int, dict[int, tuple[str, wire.Received]]] = {}
    now, size = clock.now(), 0
    for k, (caller, cluster, body) in enumerate(sent):
        try:
            batch = wire.receive(body)
            if caller.role == "node" and batch.outline.node != caller.name:
                raise Forbidden(f"the token is for node {caller.name}, not {batch.outline.node}")
        except JoulebookError as error:
            results[k] = _without_traceback(error)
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
        return [_without_traceback(error)] if len(group) == 1 else [row for one in group for row in _rows([one], now)]
    rows: list[Row | JoulebookError] = []
    packed, first = codec.pack_batches(values, [(batch.outline.rows, batch.outline.layout) for _, batch in group]), 0
    for (cluster, (outline, _, _)), data in zip(group, packed, strict=True):
        rows.append(Row(cluster, outline.node, values.item(first, 0), values.item(first, -1), digest_of(data), data))
        first += outline.rows
    return rows


def _without_traceback(error: JoulebookError) -> JoulebookError:
    """Copy an error, as its traceback would keep the whole parsed batch in memory."""
    return type(error)(*error.args)


def save(db: Database, sent: Sequence[tuple[Caller, Row]]) -> set[int | None]:
    """Store many batches with one sync to disk. Leave out those of revoked tokens, and return those tokens' ids."""
    with db.append() as conn:
        ids = ", ".join({f"{caller.token_id or 0:d}" for caller, _ in sent} | {"0"})
        revoked = {id_ for (id_,) in bulk.run_plainly(conn, f"{_REVOKED_AMONG} ({ids})")}
        rows = [row for caller, row in sent if caller.token_id not in revoked]
        bulk.insert_new(conn, batches, Row._fields, rows)
    return revoked
