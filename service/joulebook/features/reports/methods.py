"""A project's footprint in words, for a paper or a grant report."""

from collections.abc import Iterable
from importlib.metadata import version

from sqlalchemy import select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid.tables import grid_values
from joulebook.db.database import Database
from joulebook.features.reports.filters import Period
from joulebook.features.reports.totals import ReportRequest, Total, report
from joulebook.support.fields import Text
from joulebook.support.quantities import carbon, energy, number, percent

RELEASE = version("joulebook")
QUALITIES = {
    "metered": "was metered on the nodes and attributed to each job",
    "reported": "was reported by the scheduler",
    "estimated": "was estimated from a model of the hardware's power",
}
DEPRECIATION = {"accelerated": "by 40% of what is left each year", "linear": "evenly over its lifetime"}


class MethodsRequest(Period):
    project: Text


class Methods(TypedDict):
    """`text` is empty if the project ran nothing."""

    text: str
    total: Total


@operation("user", "billing")
def methods(db: Database, caller: Caller, request: MethodsRequest) -> Methods:
    """A paragraph with a project's totals, and how they were found."""
    used = report(db, caller, ReportRequest.model_validate(request.model_dump() | {"by": "machine"}))
    total, names = used["total"], [row["machine"] for row in used["rows"]]
    if not total["runs"]:
        return Methods(text="", total=total)
    with db.read() as conn:
        catalog, v = load_catalog(conn), grid_values.c
        start, end = request.instants(catalog.sites[0].spec)
        setups = [catalog.at(t) for t in (start, *catalog.changes) if start <= t < end]
        machines = [setup.machines[name].spec for setup in setups for name in names if name in setup.machines]
        sites = [site.spec for setup in setups for n, site in setup.sites.items() if n in {m.site for m in machines}]
        stored = select(v.source).distinct().where(v.zone.in_({site.zone for site in sites}), v.signal == "intensity")
        sources = conn.scalars(stored.where(v.end > start, v.end <= end, v.basis != "marginal")).all()
    gpu = f" and {number(total['gpu_hours'], 3)} GPU-hours" if total["gpu_hours"] else ""
    shares = {how: total[f"{quality}_share"] for quality, how in QUALITIES.items()}  # type: ignore[literal-required]
    fallback = "a fixed or yearly mean"
    grid = f"at the time of use (source: {_listed(sources)}; {fallback} in any gaps)" if sources else f"as {fallback}"
    text = f"""
        From {request.first} to {request.last}, this work ran {total["runs"]:,} job{"s" * (total["runs"] != 1)} on
        {_listed(names)}, for {number(total["core_hours"], 3)} core-hours{gpu}. The hardware drew
        {energy(total["energy_j"], 3)}, of which
        {_listed(f"{percent(share)} {how}" for how, share in shares.items() if share)}.
        With a power usage effectiveness of {_listed((f"{site.pue:g}" for site in sites), word="or")} and the average
        carbon intensity of the grid in {_listed(site.zone for site in sites)} {grid}, location-based operational
        emissions were {carbon(total["operational_g"], 3)} CO2e. The jobs' share of the hardware's embodied emissions,
        written off {_listed((DEPRECIATION[m.depreciation] for m in machines), word="or")}, was a further
        {carbon(total["embodied_g"], 3)} CO2e. The accounts were kept with Joulebook {RELEASE}.
    """
    return Methods(text=" ".join(text.split()), total=total)


def _listed(items: Iterable[str], word: str = "and") -> str:
    *most, last = dict.fromkeys(items) or [""]
    return f"{', '.join(most)} {word} {last}" if most else last
