"""What is left of a project's grants. The page, the command and admission all read it here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, bindparam, func, select
from typing_extensions import TypedDict

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.access.tables import projects
from joulebook.books.ledger import holds, spent, tables
from joulebook.books.ledger.tables import grants
from joulebook.core.accounting.ledger import Grant, draw
from joulebook.core.accounting.tariffs import scale_of
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.fields import Text

# Every admission makes these queries, and building one takes longer than answering it.
_ACCOUNT: dict[str, Any] = {"project_id": bindparam("project"), "unit": bindparam("unit")}
_GRANTS = select(grants).filter_by(**_ACCOUNT).order_by(grants.c.until, grants.c.since, grants.c.id)
_LOCK = select(projects.c.enforced).filter_by(id=bindparam("project")).with_for_update(key_share=True)


@dataclass(frozen=True)
class Funds:
    """In the ledger's steps. `grants` are those valid now, soonest-expiring first, each with what is drawn from it."""

    grants: dict[Grant, int]
    held: int

    @classmethod
    def at(cls, now: int, drawn: dict[Grant, int], held: int) -> "Funds":
        return cls({grant: amount for grant, amount in drawn.items() if grant.valid_at(now)}, held)

    @property
    def granted(self) -> int:
        return sum(grant.amount for grant in self.grants)

    @property
    def charged(self) -> int:
        return sum(self.grants.values())

    @property
    def available(self) -> int:
        return self.granted - self.charged - self.held

    def balance(self, scale: int) -> "Balance":
        granted, charged, held, available = (n / scale for n in (self.granted, self.charged, self.held, self.available))
        return Balance(granted=granted, charged=charged, held=held, available=available)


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
    return net_of_transfers(conn.execute(_GRANTS, {"project": project_id, "unit": unit}).all(), as_of)


def net_of_transfers(rows: Sequence[Any], as_of: int) -> list[Grant]:
    """From one account's rows of `grants`, in their order: less what had been transferred out of them by then."""
    amounts = {row.id: row.amount for row in rows if row.amends is None and row.amount}
    for row in rows:
        if row.amends and row.since <= as_of:
            amounts[row.amends] += row.amount
    return [Grant(row.id, amounts[row.id], row.since, row.until) for row in rows if row.id in amounts]


def drawn_grants(conn: Connection, project_id: int, unit: str, now: int) -> dict[Grant, int]:
    given = standing_grants(conn, project_id, unit, now)
    return _drawn(given, spent.in_periods(conn, project_id, unit))


def _drawn(given: list[Grant], charged: dict[int, int]) -> dict[Grant, int]:
    drawn = draw(given, charged)
    return {grant: drawn[grant.id] for grant in given}


def funds(conn: Connection, project_id: int, unit: str, now: int) -> Funds:
    # Holds first: should a charge replace one meanwhile, it is counted twice rather than not at all.
    held = holds.held(conn, project_id, now).get(unit, 0)
    return Funds.at(now, drawn_grants(conn, project_id, unit, now), held)


def lock(conn: Connection, project_id: int) -> bool:
    """Wait for others who would commit the project's funds. Gives whether it is enforced."""
    return bool(conn.scalar(_LOCK, {"project": project_id}))


def accounts(conn: Connection, project_ids: Sequence[int], now: int) -> dict[int, dict[str, Funds]]:
    """`funds` of many projects at once, in each unit that they have ever been granted."""
    g, h = grants.c, tables.holds.c

    def by_account(query: Select[*tuple[Any, ...]]) -> dict[tuple[int, str], list[Any]]:
        found = defaultdict(list)
        for row in conn.execute(query.where(bulk.among(conn, query.selected_columns.project_id, project_ids))):
            found[row.project_id, row.unit].append(row)
        return found

    holding = select(h.project_id, h.unit, func.sum(holds.HELD).label("amount")).where(h.expires > now)
    held, periods = by_account(holding.group_by(h.project_id, h.unit)), by_account(spent.PERIODS)
    given = by_account(select(grants).order_by(g.until, g.since, g.id))
    found: dict[int, dict[str, Funds]] = {project_id: {} for project_id in project_ids}
    for (project_id, unit), rows in sorted(given.items()):
        drawn = _drawn(net_of_transfers(rows, now), {row.since: row.amount for row in periods[project_id, unit]})
        found[project_id][unit] = Funds.at(now, drawn, sum(int(row.amount) for row in held[project_id, unit]))
    return found


def by_unit(conn: Connection, project_id: int, now: int) -> dict[str, Balance]:
    return _by_unit(accounts(conn, [project_id], now)[project_id])


def _by_unit(account: dict[str, Funds]) -> dict[str, Balance]:
    return {unit: funds.balance(scale_of(unit)) for unit, funds in account.items()}


@operation("user", "billing")
def balance(db: Database, caller: Caller, project: Text) -> dict[str, Balance]:
    """For each unit that the project has ever been granted: the figures of the grants that are valid now."""
    with db.read() as conn:
        return by_unit(conn, parties.find(conn, "project", project, caller.knows(projects)), clock.now())


@operation("user", "billing")
def balances(db: Database, caller: Caller) -> list[ProjectBalance]:
    """Those of all the caller's projects."""
    with db.read() as conn:
        enforced = dict(conn.execute(select(projects.c.id, projects.c.enforced).where(caller.knows(projects))).all())
        names, funded = parties.names(conn, "project", enforced), accounts(conn, list(enforced), clock.now())
    found = [ProjectBalance(project=names[k], enforced=on, units=_by_unit(funded[k])) for k, on in enforced.items()]
    return sorted(found, key=lambda row: row["project"])
