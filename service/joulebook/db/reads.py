"""Noting what a plan reads, so that we can tell later whether the books would still give it the same answers.

This works on the driver's cursors, so no query can go unnoticed, however it was made.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection, PoolProxiedConnection

from joulebook.db.wrapper import Wrapper

# With more, the notes would take too much memory, and checking them would hold the lock for too long.
MOST_ROWS = 100_000


class _Read(NamedTuple):
    statement: str
    parameters: Any
    rows: list[Any]

    def gave(self, rows: list[Any]) -> bool:
        """Unless a query asks for an order, the database may choose another each time."""
        return rows == self.rows or ("ORDER BY" not in self.statement and Counter(rows) == Counter(self.rows))


class Reads:
    """Read through `conn`, which shares the transaction of the given connection."""

    def __init__(self, snapshot: Connection) -> None:
        self._noted: list[_Read] = []
        self._room = MOST_ROWS
        noting = _NotingConnection(snapshot.connection, self)
        self.conn = Connection(snapshot.engine, cast(PoolProxiedConnection, noting))

    def are_unchanged(self, conn: Connection) -> bool:
        """Run each query again, and compare its rows."""
        if self._room <= 0:
            return False
        with closing(conn.connection.cursor()) as cursor:
            return all(read.gave(cursor.execute(read.statement, read.parameters).fetchall()) for read in self._noted)

    def note(self, cursor: Any, statement: str, parameters: Any) -> Iterator[Any]:
        """Return the rows of the statement that the cursor has just run."""
        if cursor.description is None:  # it was no query, so it must not be run again
            self._room = 0
            return iter(())
        if self._room <= 0:
            return chain(cursor)
        rows = cursor.fetchmany(self._room)
        self._noted.append(_Read(statement, parameters, rows))
        self._room -= len(rows)
        return iter(rows) if self._room else chain(rows, cursor)


class _NotingConnection(Wrapper[Reads]):
    def cursor(self, *args: Any, **options: Any) -> "_NotingCursor":
        return _NotingCursor(self._wrapped.cursor(*args, **options), self._watcher)


class _NotingCursor(Wrapper[Reads]):
    def execute(self, statement: str, parameters: Any = ()) -> "_NotingCursor":
        self._wrapped.execute(statement, parameters)
        self._rows = self._watcher.note(self._wrapped, statement, parameters)
        return self

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        return list(islice(self._rows, size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)
