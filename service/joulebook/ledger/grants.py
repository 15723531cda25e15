"""Grants, and the balances that they leave."""

from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, Field
from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook import clock
from joulebook.access import idempotency, parties
from joulebook.access.caller import Caller
from joulebook.core.catalog import Catalog
from joulebook.core.ledger import Grant, draw
from joulebook.core.tariffs import SCALES, scale_of, units_due
from joulebook.core.units import FOREVER
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import entries, grants, projects, spending
from joulebook.errors import Invalid
from joulebook.fields import PRINTABLE, Day, Text
from joulebook.ledger.post import by_period
from joulebook.sites.store import load_catalog

MAX_AMOUNT = 2**62


class GrantRequest(BaseModel, extra="forbid"):
    """Both days are included, on the calendar of the project's site. By default it holds from now, for good."""

    project: Text
    amount: Decimal = Field(gt=0, lt=10**18)
    unit: Text
    since: Day | None = None
    until: Day | None = None
    enforce: bool = False
    note: str = Field("", max_length=1000, pattern=PRINTABLE)


class Granted(TypedDict):
    id: int
    project: str
    amount: float
    unit: str
    since: str
    until: str | None
    notes: list[str]


class Balance(TypedDict):
    granted: float
    charged: float
    held: float
    available: float


def grant(db: Database, caller: Caller, request: GrantRequest, key: str | None = None) -> Granted:
    caller.require()
    with db.write() as conn:
        if earlier := idempotency.earlier_reply(conn, caller, key, request):
            return earlier  # type: ignore[no-any-return]
        now, catalog = clock.now(), load_catalog(conn)
        unit = _unit(request.unit, catalog)
        project_id, new = parties.find_or_add(conn, caller, "project", request.project)
        project = conn.execute(select(projects).where(projects.c.id == project_id)).one()
        site = catalog.at(now).sites[project.site].spec
        since = site.midnight(request.since) if request.since else now
        until = site.midnight(request.until + timedelta(days=1)) if request.until else FOREVER
        amount = round(request.amount * scale_of(unit))
        if until <= since:
            raise Invalid("until: expected a day that is not before the grant starts")
        if not 0 < amount < MAX_AMOUNT:
            raise Invalid(f"amount: expected {1 / scale_of(unit):g} to {MAX_AMOUNT // scale_of(unit):,} {unit}")

        notes = [f"{request.project} is a new project: no run has named it yet"] if new else []
        if unit not in (due := units_due(catalog, project.site, project.name, now)):
            mismatch = f"new runs of {project.name} are charged in {', '.join(sorted(due))}, not {unit}"
            if request.enforce:
                raise Invalid(f"unit: {mismatch}, so enforcing this grant would stop them all")
            notes.append(mismatch)
        if request.enforce:
            conn.execute(projects.update().where(projects.c.id == project_id).values(enforced=True))

        row = {"project_id": project_id, "unit": unit, "amount": amount, "since": since, "until": until}
        added = grants.insert().values(**row, note=request.note, granted_by=caller.name, granted_at=now)
        reply = Granted(
            id=conn.execute(added.returning(grants.c.id)).scalar_one(),
            project=request.project,
            amount=amount / scale_of(unit),
            unit=unit,
            since=clock.iso(since),
            until=None if until == FOREVER else clock.iso(until),
            notes=notes,
        )
        _recut_spending(conn, project_id, unit, since)
        idempotency.remember(conn, caller, key, request, reply)
    return reply


def _unit(text: str, catalog: Catalog) -> str:
    currencies = [v.spec.currency for v in catalog.sites] + [t.currency for v in catalog.tariffs for t in v.spec]
    known = {unit.lower(): unit for unit in (*SCALES, *currencies) if unit}
    if text.lower() not in known:
        raise Invalid(f"unit: expected one of {', '.join(known.values())}, got {text!r}")
    return known[text.lower()]


def _recut_spending(conn: Connection, project_id: int, unit: str, since: int) -> None:
    """A new grant cuts periods in two, so add them up again from the one that it starts in."""
    theirs = (spending.c.project_id == project_id) & (spending.c.unit == unit)
    first = conn.scalar(select(func.max(spending.c.since)).where(theirs, spending.c.since <= since))
    first = since if first is None else first
    e = entries.c
    charged = select(e.project_id, e.unit, e.ended, e.amount).where(e.project_id == project_id, e.unit == unit)
    conn.execute(spending.delete().where(theirs, spending.c.since >= first))
    bulk.add_to(conn, spending, by_period(conn, bulk.load(conn, charged.where(e.ended >= first))))


def balance(db: Database, caller: Caller, project: Text) -> dict[str, Balance]:
    """For each unit that the project has ever been granted: the figures of the grants that are valid now."""
    caller.require("user", "billing")
    with db.read() as conn:
        project_id = parties.find(conn, "project", project, caller.knows(projects))
        given = conn.execute(select(grants).where(grants.c.project_id == project_id)).all()
        spent = conn.execute(select(spending).where(spending.c.project_id == project_id)).all()
    balances, now = {}, clock.now()
    for unit in sorted({row.unit for row in given}):
        theirs = [Grant(row.id, row.amount, row.since, row.until) for row in given if row.unit == unit]
        drawn = draw(theirs, {row.since: row.amount for row in spent if row.unit == unit})
        valid = [grant for grant in theirs if grant.valid_at(now)]
        granted, charged, scale = (
            sum(g.amount for g in valid),
            sum(drawn[g.id] for g in valid),
            scale_of(unit),
        )
        # Only an admission can hold an amount, and the service makes none.
        balances[unit] = Balance(
            granted=granted / scale, charged=charged / scale, held=0, available=(granted - charged) / scale
        )
    return balances
