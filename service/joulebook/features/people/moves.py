"""Giving one person's runs to another. Settlement then posts the pairs of entries that move their charges."""

from sqlalchemy import Connection, func

from joulebook.books.facts.queues.runs import queue_runs
from joulebook.books.facts.runs.tables import runs
from joulebook.features.people import traces

# When a run's login is looked up, as in `parties.identify`.
SUBMITTED = func.coalesce(runs.c.submit, runs.c.start)


def move_runs(conn: Connection, old: int, new: int, site: str | None = None, since: int = 0) -> None:
    """All of them, or those submitted at a site since a time."""

    def moved(record: traces.Record) -> traces.Record:
        submitted = record["start"] if record["submit"] is None else record["submit"]
        stays = site and (record["site"] != site or submitted < since)
        return record if stays else record | {"person_id": new}

    theirs = runs.c.person_id == old
    if site:
        theirs &= (runs.c.site == site) & (SUBMITTED >= since)  # noqa: SIM300
    queue_runs(conn, theirs)
    conn.execute(runs.update().where(theirs).values(person_id=new))
    traces.change_disputed(conn, old, moved)
