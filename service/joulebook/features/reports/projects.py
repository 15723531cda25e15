"""The projects that a caller knows, and who is in them."""

from dataclasses import dataclass

from sqlalchemy import Connection, select

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.access.tables import members, projects
from joulebook.db.database import Database


@dataclass(frozen=True)
class Project:
    """`members` gives each member's role if the caller `oversees` the project, and otherwise only the caller's own."""

    name: str
    site: str
    enforced: bool
    size: int
    oversees: bool
    members: dict[str, str]


@operation("user", "billing")
def known(db: Database, caller: Caller) -> list[str]:
    with db.read() as conn:
        ids = conn.scalars(select(projects.c.id).where(caller.knows(projects))).all()
        return sorted(parties.names(conn, "project", ids).values())


@operation("user", "billing")
def about(db: Database, caller: Caller, name: str) -> Project:
    with db.read() as conn:
        return _about(conn, caller, parties.find(conn, "project", name, caller.knows(projects)))


@operation("user", "billing")
def by_id(db: Database, caller: Caller, id_: int) -> Project | None:
    with db.read() as conn:
        is_known = conn.scalar(select(projects.c.id).where(projects.c.id == id_, caller.knows(projects)))
        return _about(conn, caller, id_) if is_known else None


def _about(conn: Connection, caller: Caller, id_: int) -> Project:
    m = members.c
    project = conn.execute(select(projects).where(projects.c.id == id_)).one()
    roles = dict(conn.execute(select(m.person_id, m.role).where(m.project_id == id_, m.role != "none")).all())
    oversees = caller.is_admin or roles.get(caller.person_id) == "manager"
    people = parties.names(conn, "user", roles if oversees else roles.keys() & {caller.person_id})
    shown = {person: roles[person_id] for person_id, person in people.items()}
    name = parties.names(conn, "project", [id_])[id_]
    return Project(name, project.site, project.enforced, len(roles), oversees, shown)
