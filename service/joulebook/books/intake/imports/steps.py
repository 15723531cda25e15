"""Changing the books in short transactions, which a dry run tries and rolls back."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook.books.access import parties
from joulebook.books.ledger.entries import last_entry
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement.settle import settle, settle_within
from joulebook.core.accounting.tariffs import scale_of
from joulebook.db import bulk
from joulebook.db.database import Database


class Charged(TypedDict):
    project: str
    unit: str
    amount: float


@dataclass
class Taken:
    """How many runs, values or grants an undo removed, and how many it put back to what other sources say."""

    removed: int = 0
    restored: int = 0
    adjusted: list[str] = field(default_factory=list)  # the removed jobs that an admin had waived, changed or moved


class Steps:
    """With `tally`, each step is settled at once, so that what it charges can be told from other work."""

    def __init__(self, db: Database, dry_run: bool = False, tally: bool = False) -> None:
        self._db, self.dry_run, self._tally = db, dry_run, tally or dry_run
        self._charged = Counter[tuple[str, str]]()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._db.write() as conn:
            if not self._tally:
                yield conn
                return
            settle_within(conn)
            before = last_entry(conn)
            yield conn
            settle_within(conn)
            self._add_entries_after(conn, before)
            if self.dry_run:
                conn.rollback()

    def settle(self) -> None:
        if not self.dry_run:
            settle(self._db)

    def charges(self) -> list[Charged]:
        return [
            Charged(project=project, unit=unit, amount=amount / scale_of(unit))
            for (project, unit), amount in sorted(self._charged.items())
            if amount
        ]

    def _add_entries_after(self, conn: Connection, before: int) -> None:
        e = entries.c
        query = select(e.project_id, e.unit, bulk.total(e.amount)).where(e.id > before).group_by(e.project_id, e.unit)
        rows = conn.execute(query).all()
        names = parties.names(conn, "project", [row.project_id for row in rows])
        for row in rows:
            self._charged[names[row.project_id], row.unit] += row.amount
