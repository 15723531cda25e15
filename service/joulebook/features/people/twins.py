"""Making one project of two whose names differ only in letter case, with all their runs and grants."""

from sqlalchemy import Connection, select

from joulebook.books.access import spellings
from joulebook.books.access.tables import projects
from joulebook.books.facts.queues.runs import queue_runs
from joulebook.books.facts.runs.tables import disputes, runs
from joulebook.books.intake.imports.tables import grant_versions
from joulebook.books.intake.jobs.moves import hand_over
from joulebook.books.ledger import balances, spent
from joulebook.books.ledger.tables import caps, grants, holds
from joulebook.core.accounting.units import ALWAYS
from joulebook.features.billing.tables import cost_centres


def plan(conn: Connection, keep: int, other: int) -> tuple[int, int] | None:
    """Return the project that stays and the one that goes. If only one has runs, it stays, so no run is priced again.

    Return None if they are not twins, or if moving runs would put them under another tariff.
    """
    if other not in spellings.twins(conn).get(keep, []):
        return None
    if not _has_runs(conn, other):
        return keep, other
    if not _has_runs(conn, keep):
        return other, keep
    return None if with_own_tariff(conn, [keep, other]) else (keep, other)


def with_own_tariff(conn: Connection, project_ids: list[int]) -> set[str]:
    names = conn.scalars(select(projects.c.name).where(projects.c.id.in_(project_ids)))
    return set(names) & {name for _, name in spellings.in_tariffs(conn)}


def _has_runs(conn: Connection, project_id: int) -> bool:
    return conn.scalar(select(runs.c.id).filter_by(project_id=project_id).limit(1)) is not None


def merge(conn: Connection, keep: int, other: int) -> None:
    """Settlement then posts the pairs of entries that move the charges."""
    for project_id in sorted([keep, other]):
        balances.lock(conn, project_id)
    queue_runs(conn, runs.c.project_id == other)
    conn.execute(runs.update().filter_by(moved_from=other).values(moved_from=keep))
    # A file knows a grant by its `ref`, which must stay unique within the project.
    taken = conn.scalars(select(grants.c.ref).filter_by(project_id=keep).where(grants.c.ref.is_not(None))).all()
    conn.execute(grants.update().filter_by(project_id=other).where(grants.c.ref.in_(taken)).values(ref=None))
    units = set(conn.scalars(select(grants.c.unit).filter_by(project_id=other)))
    for table in (runs, disputes, grants, grant_versions, holds, caps, cost_centres):
        hand_over(conn, table, other, keep, "project_id")
    for unit in units:
        for project_id in (keep, other):
            spent.rebuild(conn, project_id, unit, ALWAYS)
