"""Giving one person's runs and other rows to another. Settlement then posts the entries that move their charges."""

from typing import Any

from sqlalchemy import Connection, Table, exists

from joulebook.books.access.causes import because
from joulebook.books.settlement import sweeps
from joulebook.books.settlement.sweep_kinds import MovePersonsRecords, MovePersonsRuns
from joulebook.core.accounting.units import ALWAYS, FOREVER


def move_runs(
    conn: Connection,
    old: int,
    new: int,
    site: str | None = None,
    since: int = ALWAYS,
    until: int = FOREVER,
    *,
    cluster: str | None = None,
    spared: tuple[tuple[str, int, int], ...] = (),
) -> None:
    """Begin to move all of a person's runs, or only those that were submitted at a place and in a time."""
    which: dict[str, Any] = {"site": site, "since": since, "until": until, "cluster": cluster, "spared": spared}
    kinds = MovePersonsRecords, MovePersonsRuns
    with because("a change of the run's user"):
        sweeps.start(conn, *(kind(person_id=old, new=new, **which) for kind in kinds))


def hand_over(conn: Connection, table: Table, old: int, new: int, owner: str = "person_id") -> None:
    """Give one person's or project's rows to another. Where both have a row for the same thing, `new` keeps its own."""
    if owner in table.primary_key.columns:
        theirs = table.alias()
        same = (theirs.c[c.name] == (new if c.name == owner else c) for c in table.primary_key)
        conn.execute(table.delete().where(table.c[owner] == old, exists().where(*same)))
    conn.execute(table.update().where(table.c[owner] == old).values({owner: new}))
