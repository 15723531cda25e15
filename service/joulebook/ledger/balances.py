"""What is left of a project's grants. The page, the command and admission all read it here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook import clock
from joulebook.access import parties
from joulebook.access.caller import Caller
from joulebook.core.ledger import Grant, draw
from joulebook.core.tariffs import scale_of
from joulebook.db.database import Database
from joulebook.db.schema import grants, projects, spending
from joulebook.fields import Text
from joulebook.ledger import holds


@dataclass(frozen=True)
class Funds:
    """In the ledger's steps. `grants` are those valid now, soonest-expiring first, each with what is drawn from it."""

    grants: dict[Grant, int]
    held: int

    @property
    def granted(self) -> int:
        return sum(grant.amount for grant in self.grants)

    @property
    def charged(self) -> int:
        return sum(self.grants.values())

    @property
    def available(self) -> int:
        return self.granted - self.charged - self.held


class Balance(TypedDict):
    granted: float
    charged: float
    held: float
    available: float


class ProjectBalance(TypedDict):
    project: str
    enforced: bool
    units: dict[str, Balance]


def standing_grants(conn: Connection, project_id: int, unit: str, as_of: int) -> list[Grant]:
    """Soonest-expiring first."""
    g = grants.c
    query = select(g.id, g.amends, g.amount, g.since, g.until).where(g.project_id == project_id, g.unit == unit)
    return net_of_transfers(conn.execute(query.order_by(g.until, g.since, g.id)).all(), as_of)


def net_of_transfers(rows: Sequence[Any], as_of: int) -> list[Grant]:
    """From one account's rows of `grants`, in their order: less what had been transferred out of them by then."""
    amounts = {row.id: row.amount for row in rows if row.amends is None and row.amount}
    for row in rows:
        if row.amends and row.since <= as_of:
            amounts[row.amends] += row.amount
    return [Grant(row.id, amounts[row.id], row.since, row.until) for row in rows if row.id in amounts]


def drawn_grants(conn: Connection, project_id: int, unit: str, now: int) -> dict[Grant, int]:
    given = standing_grants(conn, project_id, unit, now)
    query = select(spending.c.since, spending.c.amount).filter_by(project_id=project_id, unit=unit)
    drawn = draw(given, dict(conn.execute(query).all()))
    return {grant: drawn[grant.id] for grant in given}


def funds(conn: Connection, project_id: int, unit: str, now: int) -> Funds:
    # Holds first: should a charge replace one meanwhile, it is counted twice rather than not at all.
    held = holds.held(conn, project_id, now).get(unit, 0)
    return Funds({g: drawn for g, drawn in drawn_grants(conn, project_id, unit, now).items() if g.valid_at(now)}, held)


def lock(conn: Connection, project_id: int) -> bool:
    """Wait for others who would commit the project's funds. Gives whether it is enforced."""
    query = select(projects.c.enforced).where(projects.c.id == project_id).with_for_update(key_share=True)
    return bool(conn.scalar(query))


def by_unit(conn: Connection, project_id: int, now: int) -> dict[str, Balance]:
    units = conn.scalars(select(grants.c.unit).where(grants.c.project_id == project_id).distinct())
    return {unit: _balance(funds(conn, project_id, unit, now), scale_of(unit)) for unit in sorted(units)}


def _balance(f: Funds, scale: int) -> Balance:
    return Balance(
        granted=f.granted / scale, charged=f.charged / scale, held=f.held / scale, available=f.available / scale
    )


def balance(db: Database, caller: Caller, project: Text) -> dict[str, Balance]:
    """For each unit that the project has ever been granted: the figures of the grants that are valid now."""
    caller.require("user", "billing")
    with db.read() as conn:
        return by_unit(conn, parties.find(conn, "project", project, caller.knows(projects)), clock.now())


def balances(db: Database, caller: Caller) -> list[ProjectBalance]:
    """Those of all the caller's projects."""
    caller.require("user", "billing")
    with db.read() as conn:
        rows = conn.execute(select(projects.c.id, projects.c.enforced).where(caller.knows(projects))).all()
        names, now = parties.names(conn, "project", [row.id for row in rows]), clock.now()
        found = [ProjectBalance(project=names[id_], enforced=on, units=by_unit(conn, id_, now)) for id_, on in rows]
    return sorted(found, key=lambda row: row["project"])
