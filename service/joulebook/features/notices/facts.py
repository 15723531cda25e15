"""Figures that several kinds of message give."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, select

from joulebook.books.access import parties
from joulebook.books.access.tables import members
from joulebook.books.ledger.available import own_balances
from joulebook.books.ledger.tables import caps

IS_MEMBER = members.c.role.in_(["member", "manager"])


class Funds:
    """Projects' balances at one instant. Each project is read once, and again for each member with a cap in it."""

    def __init__(self, conn: Connection, now: int) -> None:
        self._conn, self._now = conn, now
        self._read: dict[tuple[int, int | None], list[dict[str, Any]]] = {}

    def of(self, person_id: int, project_ids: Iterable[int]) -> list[dict[str, Any]]:
        """The balances of those projects that have a grant and of which the person is still a member."""
        theirs = self._conn.scalars(select(members.c.project_id).where(members.c.person_id == person_id, IS_MEMBER))
        ids = sorted(set(theirs) & set(project_ids))
        capped = set(self._conn.scalars(select(caps.c.project_id).where(caps.c.person_id == person_id)))
        return [row for id_ in ids for row in self._project(id_, person_id if id_ in capped else None)]

    def _project(self, project_id: int, person_id: int | None) -> list[dict[str, Any]]:
        if (key := (project_id, person_id)) not in self._read:
            name = parties.names(self._conn, "project", [project_id])[project_id]
            units = own_balances(self._conn, [project_id], person_id, self._now)[project_id].items()
            self._read[key] = [{"project": name, "unit": unit, **row} for unit, row in units if row["granted"]]
        return self._read[key]
