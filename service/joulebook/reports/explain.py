"""A run's charge, factor by factor. All of it comes from the ledger, so it outlives the readings."""

from typing import Any, get_args

import polars as pl
from typing_extensions import TypedDict

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.core import tariffs
from joulebook.core.catalog import Catalog
from joulebook.core.ledger import standing
from joulebook.core.specs import Machine, Method, Site, Tariff
from joulebook.core.units import FOREVER, SECOND
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import runs
from joulebook.errors import Conflict, NotFound
from joulebook.ledger.post import posted
from joulebook.ledger.settle import whole_runs
from joulebook.reports.figures import CHARGE, FIGURES, Figures, joules, share
from joulebook.reports.runs import LISTED, Run, describe
from joulebook.runs.ids import Reference, named
from joulebook.runs.merge import segments
from joulebook.sites.store import load_catalog

col = pl.col
MAX_MATCHES = 50


class Amount(TypedDict):
    amount: float
    unit: str


class Part(Figures):
    """A run on one machine. Shares held are in nodes, and for GPUs in cards."""

    site: str
    machine: str
    cpu_j: float
    memory_j: float
    gpu_j: float
    idle_j: float
    idle_share: float
    cpu_held: float
    memory_held: float
    gpu_held: float
    tdp_j: float
    pue: float
    intensity_g_per_kwh: float
    intensity_sources: str
    fallback_share: float
    price_per_kwh: float | None
    price_sources: str
    flat_price_share: float
    method: Method
    formula: str
    factor: float
    charge: float
    unit: str
    methods: dict[Method, Amount | None]
    tariff: dict[str, Any]
    fit: dict[str, Any] | None
    machine_definition: dict[str, Any]
    site_definition: dict[str, Any]


class Entry(TypedDict):
    """Each figure is the difference from the entries before."""

    id: int
    kind: str
    posted: str
    machine: str
    amount: float
    unit: str
    energy_j: float
    metered_j: float
    operational_g: float
    embodied_g: float


class Explanation(Run):
    elapsed_s: float
    logged_energy_j: float | None
    parts: list[Part]
    entries: list[Entry]


def explain(db: Database, caller: Caller, reference: Reference) -> Explanation:
    """The charge of a run, by its id or its job's. A job with several runs is a conflict that lists them."""
    query = LISTED.where(named(reference), caller.sees_people(runs)).order_by(runs.c.began).limit(MAX_MATCHES)
    with db.read() as conn:
        rows = bulk.load(conn, query)
        found = describe(conn, rows)
        if not found:
            raise NotFound(f"there is no run or job {reference!r}")
        if len(found) > 1:
            listing = (f"  {run['run_id']}  {run['user']}  {run['start']}  {run['state']}" for run in found)
            raise Conflict("\n".join([f"job {reference} has several runs; name one of them:", *listing]))
        catalog, entries = load_catalog(conn), posted(conn, rows["id"])
        record = segments(whole_runs(conn, rows["id"]))
    began, end = rows.select("began", "end").row(0)
    history: Any = entries.select(
        "id",
        "kind",
        "machine",
        "unit",
        posted=pl.Series([clock.iso(t) for t in entries["posted_at"]], dtype=pl.String),
        amount=CHARGE,
        metered_j=joules(col("metered_uwh")),
        **{name: FIGURES[name] for name in ("energy_j", "operational_g", "embodied_g")},
    ).to_dicts()
    return Explanation(
        **found[0],
        elapsed_s=float(clock.now() - began if end == FOREVER else record["elapsed"].sum()) / SECOND,
        logged_energy_j=float(record["energy_j"].sum()) or None,
        parts=[_part(account, catalog) for account in standing(entries).iter_slices(1)],
        entries=history,
    )


def _part(account: pl.DataFrame, catalog: Catalog) -> Part:
    site_id, machine_id, *tariff_id = account.select("site_id", "machine_id", "tariffs_id", "tariff").row(0)
    site, machine, tariff = (
        catalog.site[site_id].spec,
        catalog.machine[machine_id].spec,
        catalog.tariff(*tariff_id),
    )
    part: Any = account.select(
        "site",
        "machine",
        "factor",
        "unit",
        **FIGURES,
        **{f"{name}_j": joules(col(f"{name}_uwh")) for name in ("cpu", "memory", "gpu", "idle", "tdp")},
        **{f"{name}_held": col(f"{name}_share") for name in ("cpu", "memory", "gpu")},
        idle_share=share(col("idle_uwh")),
        intensity_g_per_kwh="intensity",
        intensity_sources="sources",
        fallback_share=share(col("fallback_uwh")).clip(0, 1).round(6),
        price_per_kwh=pl.lit(None) if site.price_per_kwh is None else col("price").round(9),
        price_sources="price_sources",
        flat_price_share=share(col("flat_price_uwh")).clip(0, 1).round(6),
        charge=CHARGE,
    ).row(0, named=True)
    fit = catalog.fit(catalog.machine[machine_id], account["fit_id"].item())
    part.update(
        fit=fit and fit.model_dump(),
        pue=site.pue,
        method=tariff.method,
        formula=tariffs.RULES[tariff.method].formula,
        methods={
            method: _under(account, tariff.model_copy(update={"method": method}), site, machine)
            for method in get_args(Method)
        },
        tariff=tariff.model_dump(mode="json"),
        machine_definition=machine.model_dump(mode="json"),
        site_definition=site.model_dump(mode="json"),
    )
    return part  # type: ignore[no-any-return]


def _under(account: pl.DataFrame, tariff: Tariff, site: Site, machine: Machine) -> Amount | None:
    if tariffs.lacks(tariff, site, machine):
        return None
    unit = tariffs.unit_of(tariff, site)
    return Amount(amount=account.select(tariffs.charge(tariff, site)).item() / tariffs.scale_of(unit), unit=unit)
