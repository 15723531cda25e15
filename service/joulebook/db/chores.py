"""Work that waits in a table, and how workers share it out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, text

from joulebook.db.locks import EXPIRY, number_of

# The claims of each chore are spread over so many locks, since PostgreSQL has room for only a few thousand in all.
LOCKS = 1024
_CLAIM = text(
    "SELECT place FROM unnest(CAST(:locks AS integer[])) WITH ORDINALITY AS wanted (lock, place) "
    "WHERE pg_try_advisory_xact_lock(CAST(:chore AS integer), lock) LIMIT :most"
)

Rows = Sequence[Row[*tuple[Any, ...]]]


class PlannedWrite(NamedTuple):
    """A change to the books that has been worked out, and whether more of its kind may be waiting."""

    write: Callable[[Connection], object]
    more: bool = False


class Chore(NamedTuple):
    """A kind of work that is done in portions of at most `most` of the `waiting` rows.

    `plan` is given a portion, and must check that it is still waiting. Rows with the same `claim` go to one worker at
    a time. If the rows have a `cluster`, the plan may change only what belongs to those clusters, and add entries.
    """

    name: str
    waiting: Select[*tuple[Any, ...]]
    most: int
    plan: Callable[[Connection, Rows], PlannedWrite | None]
    claim: Callable[[Any], object] = tuple

    def first(self, conn: Connection, after: int = 0) -> Rows:
        return conn.execute(self.waiting.limit(self.most).offset(after)).all()


class Portion(NamedTuple):
    rows: Rows
    passed_over: bool = False  # some rows were left to the workers that had claimed them

    @property
    def clusters(self) -> set[str]:
        return {row.cluster for row in self.rows} if "cluster" in self.rows[0]._fields else set()


def claim(conn: Connection, chore: Chore) -> Portion:
    """Take the first rows that no other worker has, until the connection's transaction ends.

    Claims only save work from being done twice; `Database.revise` keeps the result right without them. They are
    advisory locks, as a lock on the rows would stop an import from queueing them again while it holds the books.
    """
    if conn.dialect.name == "sqlite":  # its workers take turns
        return Portion(chore.first(conn))
    ours: dict[Row[*tuple[Any, ...]], None] = {}  # a row may move to the next page while we look
    seen, pages = 0, 0
    while len(ours) < chore.most and seen == pages * chore.most and (rows := chore.first(conn, after=seen)):
        if not seen:
            conn.exec_driver_sql(f"SELECT {EXPIRY}")
        locks = [number_of(chore.claim(row)) % LOCKS for row in rows]
        places = conn.scalars(_CLAIM, {"locks": locks, "chore": number_of(chore.name), "most": chore.most - len(ours)})
        ours |= dict.fromkeys(rows[place - 1] for place in places)
        seen, pages = seen + len(rows), pages + 1
    return Portion(list(ours), passed_over=len(ours) < seen)


def carry_out(conn: Connection, chore: Chore) -> bool:
    """Like `Database.work_on`, for a caller that already holds the lock."""
    if not (rows := chore.first(conn)) or (change := chore.plan(conn, rows)) is None:
        return False
    change.write(conn)
    return change.more or len(rows) == chore.most
