"""What to know before a month is closed. It reads sums, so it is quick however many runs there are."""

import polars as pl
from pydantic import BaseModel
from sqlalchemy import Connection, func, select

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.queues.tables import stale_runs
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger import rollups
from joulebook.books.ledger.closings import closed_months, last_closed
from joulebook.books.ledger.entries import detailed
from joulebook.books.ledger.tables import daily
from joulebook.books.settlement.charge import unpriced
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.ledger import TOTALS
from joulebook.core.accounting.tariffs import unit_of
from joulebook.core.accounting.units import FOREVER
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.features.billing.money import price_of
from joulebook.features.billing.months import Month, after, first_day, sites_for
from joulebook.features.billing.periods import Period
from joulebook.features.reports.figures import CHARGE, ESTIMATED, FIGURES, Figures, joules
from joulebook.support import clock
from joulebook.support.errors import Invalid
from joulebook.support.fields import Text

col = pl.col


class PreviewRequest(BaseModel, extra="forbid"):
    """`month` defaults to the site's next month to close. If it has closed none, that is the last month that ended."""

    month: Month | None = None
    site: Text | None = None


class Preview(Figures):
    """`charges` is for the month's own runs, and `corrections` for those of closed months; both are by unit.

    `running` counts runs that started by the month's end and have no final record, and `unsettled` those that ended
    in it and wait to be priced. `refusal` says why the month cannot be closed, if it cannot.
    `warnings` are those of the `notes` that suggest a mistake.
    The month's own figures are today's, also after it has closed.
    """

    site: str
    month: str
    closed_at: str | None
    can_withdraw: bool
    refusal: str | None
    runs: int
    charges: dict[str, float]
    corrections: dict[str, float]
    estimated_j: float
    running: int
    unsettled: int
    notes: list[str]
    warnings: list[str]


@operation("billing")
def preview(db: Database, caller: Caller, request: PreviewRequest) -> Preview:
    """What closing a month would freeze, and what is still estimated or running."""
    with db.read() as conn:
        catalog = load_catalog(conn)
        site = one_site(caller, request.site, catalog)
        month = request.month or _due(conn, catalog, site)
        return look_over(conn, Period.load(conn, catalog, site, month))


def one_site(caller: Caller, site: str | None, catalog: Catalog) -> str:
    sites = sites_for(caller, site, catalog)
    if len(sites) > 1:
        raise Invalid(f"site: each closes its own months, so name one of {', '.join(sites)}")
    return sites[0]


def _due(conn: Connection, catalog: Catalog, site: str) -> str:
    if closed := closed_months(conn, site):
        return after(max(closed))
    now = clock.now()
    return after(f"{catalog.at(now).sites[site].spec.date_at(now):%Y-%m}", -1)


def refusal(period: Period) -> str | None:
    site, month, closed = period.site, period.month, period.closed
    if month in closed:
        return f"{month} is already closed at {site}"
    if closed and month < min(closed):
        before = after(min(closed), -1)
        return None if month == before else f"closed months have no gaps, so close {before} first at {site}"
    if clock.now() < period.span(month)[1]:
        return f"{month} has not ended at {site}"
    if closed and month != after(max(closed)):
        return f"months close in order, and the next at {site} is {after(max(closed))}"
    return None


def look_over(conn: Connection, period: Period, lines: pl.DataFrame | None = None) -> Preview:
    """Without the statements' `lines`, a missing price is noticed only if no tariff in that unit has one."""
    start, end = period.span(period.month)
    d = rollups.between("machine", first_day(period.month), first_day(after(period.month)) - 1).c
    query = select(d.unit, *(bulk.total(d[name]) for name in TOTALS)).group_by(d.unit)
    own = bulk.load(conn, query.where(d.site == period.site))
    amounts = select(detailed.c.unit, bulk.total(detailed.c.amount)).group_by(detailed.c.unit)
    late = [bulk.load(conn, amounts.where(part)) for part in period.late(conn)]

    counted = select(func.count()).select_from(runs).where(runs.c.site == period.site, runs.c.id == runs.c.run)
    ended = (runs.c.end + 0).between(start, end - 1)  # + 0 keeps the database from using the index on `end`
    figures = own.select(col(TOTALS).sum()).select("runs", estimated_j=joules(ESTIMATED), **FIGURES)
    unpriced_units = (
        set(_by_unit(own)) - _priced_units(period) if lines is None else set(lines.filter(price="")["unit"])
    )
    warnings = _warnings(period, figures["runs"].item(), unpriced_units) if period.provisional else []
    return Preview(  # type: ignore[no-any-return]
        site=period.site,
        month=period.month,
        closed_at=clock.iso(closed_at) if (closed_at := period.closing.closed_at) else None,
        can_withdraw=not period.provisional and period.month == last_closed(period.closed),
        refusal=refusal(period),
        charges=_by_unit(own),
        corrections=_by_unit(pl.concat(late).group_by("unit").sum()) if late else {},
        running=conn.scalar(counted.where(runs.c.end == FOREVER, runs.c.began < end)) or 0,
        unsettled=conn.scalar(counted.where(runs.c.id.in_(select(stale_runs.c.segment)), ended)) or 0,
        notes=_history(conn, period) + warnings + unpriced(conn, runs.c.site == period.site, ended),
        warnings=warnings,
        **figures.row(0, named=True),  # type: ignore[typeddict-item]
    )


def _priced_units(period: Period) -> set[str]:
    setups = (period.catalog.at(instant) for instant in period.span(period.month))
    tariffs = (
        tariff for setup in setups if period.site in setup.sites for _, _, tariff in setup.tariffs_at(period.site)
    )
    return {unit_of(tariff, period.spec) for tariff in tariffs if price_of(tariff, period.spec) != ("", "")}


def _warnings(period: Period, runs: int, unpriced_units: set[str]) -> list[str]:
    warnings = []
    if not runs:
        warnings.append(
            f"no runs ended in {period.month} at {period.site}; check the month, and that its jobs are imported"
        )
    if units := ", ".join(sorted(unpriced_units)):
        warnings.append(f"charges in {units} cost no money where their tariff has no price and currency")
    return warnings


def _by_unit(sums: pl.DataFrame) -> dict[str, float]:
    return dict(sums.filter(col("amount") != 0).sort("unit").select("unit", CHARGE).iter_rows())


def _history(conn: Connection, period: Period) -> list[str]:
    month = period.month
    before = select(daily.c.day).where(daily.c.site == period.site, daily.c.day < first_day(month))
    if month > min(period.closed, default=month) or not (day := conn.scalar(before.order_by(daily.c.day).limit(1))):
        return []
    return [
        f"site {period.site} has runs from {clock.month_of(day)} on, and those before {month} are on no statement; "
        f"to bill them, close their months too, going back from {after(month, -1)}"
    ]
