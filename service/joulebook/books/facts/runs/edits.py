"""The changes that admins make to stored runs. The caller sees to it that the runs are priced again."""

from sqlalchemy import ColumnElement, Connection, Table, func, select

from joulebook.books.facts.runs.tables import runs
from joulebook.db.tuning import leave_no_trace


def move_to_project(conn: Connection, run: int, project_id: int) -> bool:
    """Give a run to another project, and remember the one that was logged. Return False if it is there already."""
    job = select(runs.c.job).where(runs.c.id == run).scalar_subquery()
    segments = runs.update().where(runs.c.job == job, runs.c.run == run, runs.c.project_id != project_id)
    logged = func.coalesce(runs.c.moved_from, runs.c.project_id)
    return bool(conn.execute(segments.values(project_id=project_id, moved_from=logged)).rowcount)


def use_fit(conn: Connection, where: ColumnElement[bool], fit_id: int) -> None:
    """Estimate these runs with the power models that had been fitted by `fit_id`."""
    conn.execute(runs.update().where(where).values(fit_id=fit_id))


def submitted_from(table: Table, site: str | None, since: int) -> ColumnElement[bool]:
    """Select the runs or records whose login is looked up at `site` from `since` on, as in `parties.identify`."""
    submitted = func.coalesce(table.c.submit, table.c.start) >= since
    return submitted & (table.c.site == site) if site else submitted


def erase_job_names(conn: Connection, table: Table, where: ColumnElement[bool]) -> None:
    leave_no_trace(conn)
    conn.execute(table.update().where(where, table.c.name.is_not(None)).values(name=None))
