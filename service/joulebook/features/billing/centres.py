"""Cost centres: whose budget pays for each project."""

from unicodedata import normalize

from pydantic import BaseModel
from sqlalchemy import select
from typing_extensions import TypedDict

from joulebook.books.access import audit, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.access.tables import projects
from joulebook.books.ledger.tables import cost_centres
from joulebook.db.database import Database
from joulebook.support.fields import Text


class CentreRequest(BaseModel, extra="forbid", str_strip_whitespace=True):
    project: Text
    cost_centre: Text | None = None


class Assignment(TypedDict):
    project: str
    cost_centre: str | None


@operation()
def assign(db: Database, caller: Caller, request: CentreRequest) -> None:
    """Set a project's cost centre, or clear it, for the months that are still open."""
    with db.write() as conn:
        project_id = parties.find(conn, "project", request.project, caller.knows(projects))
        conn.execute(cost_centres.delete().filter_by(project_id=project_id))
        if name := normalize("NFC", request.cost_centre or ""):
            conn.execute(cost_centres.insert().values(project_id=project_id, name=name))
        audit.record(conn, caller, "cost centre", f"set to {name}" if name else "cleared", project_id=project_id)


@operation("user", "billing")
def listing(db: Database, caller: Caller) -> list[Assignment]:
    """Each project with its cost centre."""
    query = select(projects.c.id, cost_centres.c.name).outerjoin(cost_centres).where(caller.knows(projects))
    with db.read() as conn:
        centres = dict(conn.execute(query).all())
        names = parties.names(conn, "project", centres)
    return [Assignment(project=names[id_], cost_centre=centres[id_]) for id_ in sorted(names, key=names.__getitem__)]
