"""Figures that several kinds of message give."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, select

from joulebook.books.access import parties
from joulebook.books.access.tables import members
from joulebook.books.ledger.balances import by_unit

IS_MEMBER = members.c.role.in_(["member", "manager"])


class Funds:
    """Projects' balances at one instant. Each project is read only once."""

    def __init__(self, conn: Connection, now: int) -> None:
        self._conn, self._now = conn, now
        self._read: dict[int, list[dict[str, Any]]] = {}

    def of(self, person_id: int, project_ids: Iterable[int]) -> list[dict[str, Any]]:
        """The balances of those projects that have a grant and of which the person is still a member."""
        theirs = self._conn.scalars(select(members.c.project_id).where(members.c.person_id == person_id, IS_MEMBER))
        return [row for project_id in sorted(set(theirs) & set(project_ids)) for row in self._project(project_id)]

    def _project(self, project_id: int) -> list[dict[str, Any]]:
        if project_id not in self._read:
            name = parties.names(self._conn, "project", [project_id])[project_id]
            units = by_unit(self._conn, project_id, self._now).items()
            self._read[project_id] = [{"project": name, "unit": unit, **row} for unit, row in units if row["granted"]]
        return self._read[project_id]
