"""The list of imports."""

from sqlalchemy import select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.intake.imports.recording import Kind
from joulebook.books.intake.imports.tables import imports
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.paging import NewestFirst, Page, paged


class ListedImport(TypedDict):
    """`target` is the cluster or the zone. An import that is not `finished` is under way, or was cut short."""

    id: int
    kind: Kind
    by: str
    at: str
    file: str
    target: str | None
    stored: int
    replaced: int
    unchanged: int
    refused: int
    finished: bool
    undone_at: str | None


@operation()
def page(db: Database, caller: Caller, request: NewestFirst) -> Page[ListedImport]:
    """The jobs, readings, grid data and grants that have been imported, newest first."""
    query = select(imports).where(caller.at_site(imports), imports.c.id < request.cursor)
    with db.read() as conn:
        rows = conn.execute(query.order_by(imports.c.id.desc()).limit(request.limit + 1)).all()
    found = [
        ListedImport(
            id=row.id,
            kind=row.kind,
            by=row.by,
            at=clock.iso(row.at),
            file=row.file,
            target=row.target or None,
            stored=row.stored,
            replaced=row.replaced,
            unchanged=row.unchanged,
            refused=row.refused,
            finished=row.finished,
            undone_at=row.undone_at and clock.iso(row.undone_at),
        )
        for row in rows
    ]
    return paged(found, request.limit, lambda k: str(rows[k].id))
