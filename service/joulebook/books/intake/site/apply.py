"""Applying a site file: storing what changed, and correcting the charges that it affects."""

from datetime import date
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook.books.access import audit, causes, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import add_definition, earlier_applies, load_catalog
from joulebook.books.facts.grid import series
from joulebook.books.facts.queues.hours import queue_hours
from joulebook.books.facts.queues.runs import queue_runs
from joulebook.books.facts.readings.tables import hours
from joulebook.books.facts.runs.tables import runs
from joulebook.books.intake.grid.feeds import replace_feeds
from joulebook.books.intake.grid.store import queue_cut_hours
from joulebook.books.intake.site import checks, tariff_names
from joulebook.books.intake.site.consequences import consequences
from joulebook.books.intake.site.edits import Edit, edits, entering_service
from joulebook.books.intake.site.file import SiteFile, parse
from joulebook.books.intake.site.takeovers import takes_over
from joulebook.books.ledger.entries import last_entry
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement import outdated
from joulebook.books.settlement.settle import settle_within
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.tariffs import scale_of
from joulebook.core.accounting.units import ALWAYS, FOREVER, HOUR
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.fields import Day

AUDITED_CORRECTIONS = 5


class ApplyRequest(BaseModel, extra="forbid"):
    """`since` backdates the changes; `dry_run` shows the outcome and stores nothing."""

    toml: str
    since: Day | None = None
    dry_run: bool = False


class DefinitionChange(TypedDict):
    kind: str
    name: str
    change: Literal["added", "changed", "retired"]
    since: str | None
    keys: list[str]
    defaults: dict[str, float | str]


class Correction(TypedDict):
    project: str
    unit: str
    amount: float
    runs: int


class Applied(TypedDict):
    changes: list[DefinitionChange]
    corrections: list[Correction]
    notes: list[str]


@operation()
def apply(db: Database, caller: Caller, request: ApplyRequest) -> Applied:
    caller.require_sites(None)
    given = parse(request.toml)
    backdated = f" --from {request.since}" if request.since else ""
    with db.write() as conn, causes.because(f"apply{backdated}"):
        now, old = clock.now(), load_catalog(conn, allow_empty=True)
        file = tariff_names.resolved(conn, given, {*given.site, *old.at(now).sites})
        made = _edits(conn, file, old, request.since, now)
        before = last_entry(conn)
        for edit in made:
            for since, (spec, retired) in edit.versions.items():
                add_definition(conn, edit.kind, edit.name, since, spec, by=caller.name, at=now, retired=retired)
        new = load_catalog(conn)
        if made or request.since:
            checks.require_figures(new)
            checks.require_grants(conn, old, new, now)
            for edit in made:
                _queue(conn, edit, new)
            for cluster in {version.spec.cluster for version in old.machines}:
                for zone in new.zones_of(cluster) - old.zones_of(cluster):
                    queue_cut_hours(conn, {cluster}, series.billed(conn, zone, ALWAYS, FOREVER))
            if request.since:
                for name, site in file.site.items():
                    clusters = {machine.cluster for machine in file.machine.values() if machine.site == name}
                    outdated.queue_since(conn, new, clusters, site.midnight(request.since))
            settle_within(conn)
        changes = [*map(_describe, made), *_set_feeds(conn, file, old, now)]
        corrections = corrections_after(conn, before, causes.id_of(conn))
        if changes or corrections:
            said = [f"{change['change']} {change['kind']} {change['name']}" for change in changes]
            audit.record(conn, caller, "apply", for_audit(said, request.since, corrections))
        if request.dry_run:
            conn.rollback()
    with db.read() as conn:
        unmatched = list(tariff_names.unmatched(conn, given.tariff, given.machine.values()))
    notes = [*unmatched, *consequences(file, made, new, request.since)]
    return Applied(changes=changes, corrections=corrections, notes=list(dict.fromkeys(notes)))


def _edits(conn: Connection, file: SiteFile, old: Catalog, day: date | None, now: int) -> list[Edit]:
    made = list(edits(file, old, day, now, earlier_applies(conn)))
    return [
        entering_service(edit, file.site[edit.spec.site].midnight(day) if day else now)
        if takes_over(conn, old, edit, made)
        else edit
        for edit in made
    ]


def _set_feeds(conn: Connection, file: SiteFile, old: Catalog, now: int) -> list[DefinitionChange]:
    others = {site.spec.zone for name, site in old.at(now).sites.items() if name not in file.site}
    return [
        DefinitionChange(kind="feed", name=" ".join(key), change=change, since=None, keys=[], defaults={})
        for key, change in replace_feeds(conn, file.feed, others)
    ]


def _queue(conn: Connection, edit: Edit, catalog: Catalog) -> None:
    """Queue what the edit may reprice."""
    if edit.before is None and edit.since == ALWAYS:
        if edit.kind == "machine":  # it takes over no run, but its nodes may have readings already
            theirs = bulk.among(conn, hours.c.node, expand(edit.spec.nodes))
            queue_hours(conn, (hours.c.cluster == edit.spec.cluster) & theirs)
    elif edit.kind == "machine":
        clusters = {version.spec.cluster for version in catalog.machines if version.name == edit.name}
        queue_hours(conn, hours.c.cluster.in_(clusters) & (hours.c.hour > edit.since - HOUR))
        queue_runs(conn, runs.c.cluster.in_(clusters) & (runs.c.end >= edit.since))
    else:
        there = {version.spec.cluster for version in catalog.machines if version.spec.site == edit.name}
        queue_runs(conn, runs.c.cluster.in_(there) & (runs.c.end >= edit.since) & (runs.c.began >= edit.since))


def _describe(edit: Edit) -> DefinitionChange:
    defaults = {}
    if edit.kind != "tariffs" and not edit.retired:
        guessed = ["timezone", "pue"] if edit.kind == "site" else ["idle_w", "rest_w", "embodied_kg"]
        guessed += ["gpu_tdp_w", "gpu_idle_w", "gpu_embodied_kg"] if getattr(edit.spec, "gpus", 0) else []
        defaults = {key: getattr(edit.spec, key) for key in guessed if key not in edit.spec.model_fields_set}
    return DefinitionChange(
        kind=edit.kind,
        name=edit.name,
        change="retired" if edit.retired else "added" if edit.before is None else "changed",
        since=None if edit.since == ALWAYS else clock.iso(edit.since),
        keys=list(edit.keys),
        defaults=defaults,
    )


def for_audit(changes: list[str], since: date | None, corrections: list[Correction]) -> str:
    parts = [", ".join(changes), f"from {since}" if since else ""]
    parts += [f"corrected {c['project']} by {c['amount']:+g} {c['unit']}" for c in corrections[:AUDITED_CORRECTIONS]]
    if len(corrections) > AUDITED_CORRECTIONS:
        parts.append(f"and {len(corrections) - AUDITED_CORRECTIONS} more")
    return "; ".join(filter(None, parts))


def corrections_after(conn: Connection, after: int, cause_id: int | None = None) -> list[Correction]:
    e = entries.c
    query = select(e.project_id, e.unit, bulk.total(e.amount), func.count(e.source_id.distinct()).label("runs"))
    query = query.where(e.id > after, e.kind == "correction", *([e.cause_id == cause_id] if cause_id else []))
    rows = conn.execute(query.group_by(e.project_id, e.unit).order_by(e.project_id, e.unit)).all()
    names = parties.names(conn, "project", [row.project_id for row in rows])
    return [
        Correction(project=names[row.project_id], unit=row.unit, amount=row.amount / scale_of(row.unit), runs=row.runs)
        for row in rows
    ]
