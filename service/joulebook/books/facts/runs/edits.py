"""The changes that admins make to stored runs. The caller sees to it that the runs are priced again."""

from sqlalchemy import ColumnElement, Connection, func, select, tuple_

from joulebook.books.facts.runs.tables import disputes, runs


def move_to_project(conn: Connection, run: int, project_id: int) -> bool:
    """Give a run to another project, and remember the one that was logged. Return False if it is there already."""
    job = select(runs.c.job).where(runs.c.id == run).scalar_subquery()
    segments = runs.update().where(runs.c.job == job, runs.c.run == run, runs.c.project_id != project_id)
    logged = func.coalesce(runs.c.moved_from, runs.c.project_id)
    return bool(conn.execute(segments.values(project_id=project_id, moved_from=logged)).rowcount)


def use_fit(conn: Connection, where: ColumnElement[bool], fit_id: int) -> None:
    """Estimate these runs with the power models that had been fitted by `fit_id`."""
    conn.execute(runs.update().where(where).values(fit_id=fit_id))


def erase_job_names(conn: Connection, person_id: int) -> None:
    """Erase the names from every record of the person's runs, also from one that gives another user, such as a UID."""
    theirs = disputes.alias()
    disputed = select(theirs.c.cluster, theirs.c.job, theirs.c.start).where(theirs.c.person_id == person_id)
    for table in (runs, disputes):
        nameless = table.update().where(table.c.name.is_not(None)).values(name=None)
        conn.execute(nameless.filter_by(person_id=person_id))
        conn.execute(nameless.where(tuple_(table.c.cluster, table.c.job, table.c.start).in_(disputed)))
