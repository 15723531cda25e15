"""Undoing an import, and withdrawing runs that no recorded import brought."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import Connection, Row, func, select
from typing_extensions import TypedDict

from joulebook.books.access import audit
from joulebook.books.access.caller import Caller
from joulebook.books.access.causes import because
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.tables import runs
from joulebook.books.intake import grant_history
from joulebook.books.intake.grid import store as grid
from joulebook.books.intake.imports.recording import Kind, describe
from joulebook.books.intake.imports.steps import Charged, Steps, Taken
from joulebook.books.intake.imports.tables import imports
from joulebook.books.intake.jobs import handovers
from joulebook.books.intake.jobs import undo as jobs
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.errors import Conflict, NotFound
from joulebook.support.fields import Day, NeededReason, Text


class UndoRequest(BaseModel, extra="forbid"):
    import_id: int = Field(ge=0, le=2**62)
    reason: NeededReason
    dry_run: bool = False


class WithdrawRequest(BaseModel, extra="forbid"):
    """Both days are included. A run belongs to the day on which it ends, on its site's calendar."""

    cluster: Text
    since: Day
    until: Day
    reason: NeededReason
    dry_run: bool = False

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.until < self.since:
            raise ValueError("expected a last day that is not before the first")
        return self


class Undone(TypedDict):
    """`removed` counts the runs, values or grants that are gone, and `restored` those that other sources also gave."""

    what: str
    kind: Kind
    removed: int
    restored: int
    corrections: list[Charged]
    notes: list[str]


@operation()
def undo(db: Database, caller: Caller, request: UndoRequest) -> Undone:
    """Leave the books as if an import had never been. If this is cut short, asking again finishes it."""
    return take_back(db, caller, request.import_id, request.reason, request.dry_run)


def take_back(db: Database, caller: Caller, import_id: int, reason: str, dry_run: bool = False) -> Undone:
    with db.read() as conn:
        if not (
            found := conn.execute(select(imports).where(imports.c.id == import_id, caller.at_site(imports))).first()
        ):
            raise NotFound(f"there is no import {import_id}; `joulebook imports` lists them")
        _require_reach(conn, caller, found)
        if found.undone_at and not _has_leftovers(conn, found):
            raise Conflict(f"import {import_id} was undone at {clock.iso(found.undone_at)}")
        notes = _later_refusals(conn, found)
    what = describe(found.id, found.kind, found.target)
    if not dry_run and not found.undone_at:
        with db.write() as conn:  # first, so that an import that is still running stops
            conn.execute(imports.update().filter_by(id=import_id).values(undone_at=clock.now()))
            audit.record(conn, caller, "undo", what, reason, site=found.site)
    steps = Steps(db, dry_run, tally=True)
    steps.settle()  # so that little other work is left to do under the lock
    with because(f"the undo of import {import_id}"):
        if found.kind == "jobs":
            with steps.write() as conn:
                notes += handovers.drop_uids_of_import(conn, caller, found.target, import_id)
            taken = jobs.undo_import(db, steps, import_id, found.target)
        elif found.kind == "grid":
            taken = grid.undo_import(db, steps, import_id, found.target)
        else:
            taken = grant_history.undo_import(db, steps, import_id, caller, reason, notes)
    return _undone(what, found.kind, taken, steps, notes)


def _require_reach(conn: Connection, caller: Caller, found: Row[*tuple[Any, ...]]) -> None:
    """Another site may have come to use the import's zone or cluster since."""
    if found.kind == "grid":
        grid.sites_in(load_catalog(conn), caller, found.target)
    elif found.kind == "jobs":
        caller.require_sites(load_catalog(conn).sites_of(found.target))


def _has_leftovers(conn: Connection, found: Row[*tuple[Any, ...]]) -> bool:
    if found.kind == "grid":
        return not grid.values_of_import(conn, found.id, found.target).is_empty()
    return bool((jobs.jobs_of_import if found.kind == "jobs" else grant_history.grants_of_import)(conn, found.id))


def _later_refusals(conn: Connection, found: Row[*tuple[Any, ...]]) -> list[str]:
    later = select(imports.c.id).filter_by(kind=found.kind, target=found.target, site=found.site, undone_at=None)
    ids = conn.scalars(later.where(imports.c.id > found.id, imports.c.refused > 0).order_by(imports.c.id)).all()
    advice = "if they clashed with this one's, import their files again"
    return [f"later imports ({', '.join(map(str, ids))}) had rows refused; {advice}"] if ids else []


@operation()
def withdraw(db: Database, caller: Caller, request: WithdrawRequest) -> Undone:
    """Take out a cluster's runs of some days, if they came from a sync, a request, or before imports were recorded."""
    with db.read() as conn:
        catalog = load_catalog(conn)
        cluster = caller.cluster_to_write(request.cluster, catalog)
        sites = catalog.sites_of(cluster)
        days = jobs.Days.of(catalog, sites, request.since, request.until)
        theirs = select(runs.c.imports, func.count().label("runs")).filter_by(cluster=cluster)
        sources = conn.execute(theirs.where(days.chosen).group_by(runs.c.imports)).all()
    if not sources:
        raise NotFound(f"cluster {cluster} has no runs from {request.since} to {request.until}")
    notes = []
    if imported := [row for row in sources if row.imports]:
        ids = sorted({int(id_) for row in imported for id_ in row.imports.split(",")})
        count = sum(row.runs for row in imported)
        notes.append(f"runs that stay until their imports ({', '.join(map(str, ids))}) are undone: {count:,}")
    what = f"the runs of {cluster} from {request.since} to {request.until}"
    if not request.dry_run:
        with db.write() as conn:
            audit.record(conn, caller, "undo", what, request.reason, site=min(sites) if len(sites) == 1 else None)
    steps = Steps(db, request.dry_run, tally=True)
    steps.settle()
    with because(f"the withdrawal of {what}"):
        with steps.write() as conn:
            notes += handovers.drop_uids_of_period(conn, caller, cluster, days.start, days.end)
        return _undone(what, "jobs", jobs.withdraw(db, steps, cluster, days), steps, notes)


def _undone(what: str, kind: Kind, taken: Taken, steps: Steps, notes: list[str]) -> Undone:
    if taken.adjusted:
        jobs_named = ", ".join(taken.adjusted[:10]) + ", ..." * (len(taken.adjusted) > 10)
        notes = [
            *notes,
            f"waived, changed or moved runs go too; that counts again if they come back to this cluster: {jobs_named}",
        ]
    return Undone(
        what=what, kind=kind, removed=taken.removed, restored=taken.restored, corrections=steps.charges(), notes=notes
    )
