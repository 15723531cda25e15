"""Giving one person's runs and other rows to another. Settlement then posts the entries that move their charges."""

from sqlalchemy import ColumnElement, Connection, Table, exists, func

from joulebook.books.access.causes import because
from joulebook.books.facts.queues.runs import queue_runs
from joulebook.books.facts.runs.tables import disputes, runs


def submitted(table: Table) -> ColumnElement[int]:
    """The time at which a run's login is looked up, as in `parties.identify`."""
    return func.coalesce(table.c.submit, table.c.start)


def move_runs(conn: Connection, old: int, new: int, site: str | None = None, since: int = 0) -> None:
    """Move all of a person's runs, or only those submitted at `site` from `since` on."""

    def moved(table: Table) -> ColumnElement[bool]:
        theirs = table.c.person_id == old
        return theirs & (table.c.site == site) & (submitted(table) >= since) if site else theirs

    with because("a change of the run's user"):
        queue_runs(conn, moved(runs))
    for table in (runs, disputes):
        conn.execute(table.update().where(moved(table)).values(person_id=new))


def hand_over(conn: Connection, table: Table, old: int, new: int, owner: str = "person_id") -> None:
    """Give one person's or project's rows to another. Where both have a row for the same thing, `new` keeps its own."""
    if owner in table.primary_key.columns:
        theirs = table.alias()
        same = (theirs.c[c.name] == (new if c.name == owner else c) for c in table.primary_key)
        conn.execute(table.delete().where(table.c[owner] == old, exists().where(*same)))
    conn.execute(table.update().where(table.c[owner] == old).values({owner: new}))
