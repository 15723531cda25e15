"""A fiscal year's energy and carbon, each kind kept apart, with how it was worked out."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.access.tables import projects
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid.tables import grid_values
from joulebook.books.ledger import rollups
from joulebook.books.ledger.tables import daily
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.specs import Site
from joulebook.core.accounting.tariffs import ENERGY
from joulebook.core.accounting.units import UWH_PER_KWH
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.features.billing.fiscal import YearRequest
from joulebook.features.billing.months import after, first_date, first_day, sites_for
from joulebook.features.reports.figures import FIGURES, joules
from joulebook.support import clock

col = pl.col
SUMS = ["runs", "metered_uwh", "reported_uwh", "operational_ug", "embodied_ug"]
METHOD = [
    "The report covers runs, in the year in which they ended. Idle nodes, storage and switches are left out.",
    "Energy is what the runs' hardware drew: metered by collectors, reported by the scheduler, or else estimated "
    "from the machine's model. Facility energy is that times the site's PUE on the day on which the run ended.",
    "Location-based operational carbon is facility energy times the grid's average intensity when it was drawn. "
    "It is on a life-cycle basis where the source has one, and then includes upstream emissions.",
    "Market-based operational carbon is facility energy times the factor that the site gives for its contracts. "
    "It is another view of the same electricity, and is never added to the location-based figure.",
    "Embodied carbon is the hardware's manufacture, depreciated over time and shared out by what each run held. "
    "It is not the amount bought in the year.",
]


class Footprint(TypedDict):
    """`energy_j` is before PUE, and `facility_j` after. `market_g` is null unless all of it has a market factor."""

    name: str
    runs: int
    energy_j: float
    facility_j: float
    location_g: float
    market_g: float | None
    embodied_g: float
    metered_share: float
    reported_share: float
    estimated_share: float


class Detail(Footprint):
    """One machine in the month that is its `name`."""

    site: str
    machine: str


class Sustainability(TypedDict):
    first_day: str
    last_day: str
    total: Footprint
    sites: list[Footprint]
    machines: list[Footprint]
    months: list[Footprint]
    details: list[Detail]
    method: list[str]
    sources: list[str]


@operation("user", "billing")
def sustainability(db: Database, caller: Caller, request: YearRequest) -> Sustainability:
    """Energy, location- and market-based operational carbon, and embodied carbon, with method and sources."""
    months = request.year, after(request.year, 12)
    span = first_day(months[0]), first_day(months[1]) - 1
    table: Any = daily if request.project or caller.is_user else rollups.between("machine", *span)
    d = table.c
    energy = bulk.total(d.cpu_uwh + d.memory_uwh + d.gpu_uwh).label("cpu_uwh")
    query = select(d.day, d.site, d.machine, energy, *(bulk.total(d[name]) for name in SUMS))
    query = query.where(caller.sees_totals(table), d.day.between(*span))
    with db.read() as conn:
        catalog = load_catalog(conn)
        if request.site:
            query = query.where(d.site.in_(sites_for(caller, request.site, catalog)))
        if request.project:
            query = query.where(d.project_id == parties.find(conn, "project", request.project, caller.knows(projects)))
        days = bulk.load(conn, query.group_by(d.day, d.site, d.machine)).with_columns(memory_uwh=0, gpu_uwh=0)
        specs = {
            (site, day): _spec(catalog, site, day) for site, day in days.select("site", "day").unique().iter_rows()
        }
        sources = [*_site_sources(conn, specs, months), *_machine_sources(catalog, set(days["machine"]))]
    factors = pl.DataFrame(
        [(*key, spec.pue, spec.market_g_per_kwh) for key, spec in specs.items()],
        {"site": pl.String, "day": pl.Int64, "pue": pl.Float64, "market": pl.Float64},
        orient="row",
    )
    days = days.join(factors, on=["site", "day"]).with_columns(facility=ENERGY * col("pue")).sort("day", "machine")
    nothing: Any = {**dict.fromkeys(Footprint.__annotations__, 0), "name": "Total", "market_g": None}
    month = col("day").cast(pl.Date).dt.strftime("%Y-%m")
    return Sustainability(
        first_day=request.first_day,
        last_day=request.last_day,
        total=next(iter(_by(days, pl.lit("Total"))), nothing),
        sites=_by(days, col("site")),
        machines=_by(days, col("machine")),
        months=_by(days, month),
        details=_by(days, month, "site", "machine"),
        method=METHOD,
        sources=sources,
    )


def _spec(catalog: Catalog, site: str, day: int) -> Site:
    """Return the site's definition as it was when the day began."""
    latest = [version for version in catalog.sites if version.name == site][-1]
    return catalog.at(latest.spec.midnight(clock.date_of(day))).sites[site].spec


def _by(days: pl.DataFrame, name: pl.Expr, *more: str) -> list[Any]:
    market = col("facility") * col("market") / UWH_PER_KWH
    sums = days.with_columns(name=name).group_by("name", *more)
    rows = (
        sums.agg(
            col(*SUMS, "cpu_uwh", "memory_uwh", "gpu_uwh", "facility").sum(),
            market_g=pl.when(market.null_count() == 0).then(market.sum().round(6)),
        )
        .with_columns(**{key: FIGURES[key] for key in FIGURES if key in Footprint.__annotations__})
        .with_columns(facility_j=joules(col("facility")), location_g=FIGURES["operational_g"])
    )
    return rows.sort("name", *more).select(*Footprint.__annotations__, *more).to_dicts()


def _site_sources(conn: Connection, specs: dict[tuple[str, int], Site], months: tuple[str, str]) -> Iterator[str]:
    v, said = grid_values.c, set()
    for (name, _), site in sorted(specs.items()):
        if (key := (name, site.zone, site.pue, site.intensity_g_per_kwh, site.market_g_per_kwh)) in said:
            continue
        said.add(key)
        start, end = (site.midnight(first_date(month)) for month in months)
        stored = select(v.source, v.basis).distinct().filter_by(zone=site.zone, signal="intensity")
        stored = stored.where(v.end.between(start + 1, end), v.basis != "marginal").order_by(v.source, v.basis)
        series = " or ".join(f"{source} ({basis})" for source, basis in conn.execute(stored))
        fallback = (
            "a yearly mean (the country's, from Ember and the Energy Institute, unless the site file gives one)"
            if site.intensity_g_per_kwh is None
            else f"the site's own {site.intensity_g_per_kwh:g} g/kWh"
        )
        grid = f"{series}, and in gaps {fallback}" if series else fallback
        market = "none in force" if site.market_g_per_kwh is None else f"{site.market_g_per_kwh:g} g/kWh"
        yield f"Site {name}: PUE {site.pue:g}. Intensity of zone {site.zone}: {grid}. Market-based factor: {market}."


def _machine_sources(catalog: Catalog, names: set[str]) -> Iterator[str]:
    for name, machine in sorted({v.name: v.spec for v in catalog.machines if v.name in names}.items()):
        kg = machine.embodied_kg + machine.memory_embodied_kg + machine.gpus * machine.gpu_embodied_kg
        rule = f"evenly over {machine.lifetime_years:g} years" if machine.depreciation == "linear" else "by 40% a year"
        yield f"Machine {name}: {kg:,g} kg CO2e embodied in a node, by its latest definition, depreciated {rule}."
