"""Taking in intensities, forecasts and prices, and queueing the runs that a new value reprices."""

from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import AwareDatetime, BaseModel, Field, SkipValidation
from sqlalchemy import Connection

from joulebook.books.access.caller import Caller
from joulebook.books.access.causes import because
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid.series import BILLED, SCHEMA, Signal, load, off_slot
from joulebook.books.facts.grid.tables import grid_values
from joulebook.books.facts.queues.hours import queue_hours
from joulebook.books.facts.queues.runs import queue_runs
from joulebook.books.facts.readings.tables import hours
from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.electricity_price import electricity_price
from joulebook.core.accounting.holdings import HOOK_SLACK
from joulebook.core.accounting.intensity import intensity
from joulebook.core.accounting.sourced import Sourced
from joulebook.core.accounting.specs import MAX_G_PER_KWH, MAX_PRICE_PER_KWH, Site, Zone
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.files.outcome import Imported, Outcome
from joulebook.files.rows import Rows
from joulebook.support import clock
from joulebook.support.fields import Text

Basis = Literal["lifecycle", "direct", "unstated", "marginal"]
# A value is replaced by a measured one, or by a revision that is not older.
BETTER = "(NOT excluded.estimated, excluded.revised_at) >= (NOT grid_values.estimated, grid_values.revised_at)"
KEY = ["start", "end", "basis", "source"]


class Value(BaseModel, extra="forbid", allow_inf_nan=False):
    """`revised_at` orders conflicting values; it defaults to the time of arrival."""

    start: AwareDatetime
    end: AwareDatetime
    g_per_kwh: float
    basis: Basis = "lifecycle"
    source: Text = "API"
    estimated: bool = False
    revised_at: AwareDatetime | None = None


class Values(BaseModel, extra="forbid"):
    zone: Zone
    values: Annotated[list[SkipValidation[Value]], Field(max_length=100_000)]


def sites_in(catalog: Catalog, caller: Caller, zone: str) -> dict[str, Site]:
    """The sites in a zone. The caller must be an admin of all of them."""
    sites = {version.name: version.spec for version in catalog.sites if version.spec.zone == zone}
    caller.require_sites(set(sites))
    return sites


def clusters_in(catalog: Catalog, zone: str) -> set[str]:
    sites = {version.name for version in catalog.sites if version.spec.zone == zone}
    return {version.spec.cluster for version in catalog.machines if version.spec.site in sites}


@operation()
def receive(db: Database, caller: Caller, request: Values) -> Imported:
    outcome = Outcome()
    rows = Rows.from_models(Value, request.values, SCHEMA | {"g_per_kwh": pl.Float64})
    rows.set(value=pl.col("g_per_kwh"))
    store(db, caller, request.zone, "intensity", rows, outcome)
    return outcome.summary()


def store(db: Database, caller: Caller, zone: str, signal: Signal, rows: Rows, outcome: Outcome) -> None:
    check(rows, signal)
    values = outcome.keep(rows).select(*SCHEMA).with_columns(pl.col("revised_at").fill_null(clock.now()))
    with db.write() as conn, because("new grid data"):
        catalog = load_catalog(conn)
        if not sites_in(catalog, caller, zone):
            outcome.note(f"no site is in zone {zone}, so these values price nothing yet")
        if values.is_empty():
            return
        span: Any = values.select(pl.min("start"), pl.max("end")).row(0)
        before = load(conn, zone, signal, *span)
        keyed = values.with_columns(zone=pl.lit(zone), signal=pl.lit(signal))
        bulk.upsert(conn, grid_values, keyed, "excluded.{0}", BETTER)
        after = load(conn, zone, signal, *span)
        changed = news(after, before)
        outcome.count(stored=len(changed), of=len(values))
        if signal not in BILLED:
            return
        clusters, sites = clusters_in(catalog, zone), [v.spec for v in catalog.sites if v.spec.zone == zone]
        queue_cut_hours(conn, clusters, changed)
        if signal == "intensity":
            for site in sites[:1]:  # sites differ only in the fallback, which any value replaces
                _queue_runs(conn, clusters, intensity(before, site), intensity(after, site))
            return
        for site in sites:
            _queue_runs(conn, clusters, electricity_price(before, site, *span), electricity_price(after, site, *span))
        for currency in set(values["basis"]) - {site.day_ahead_currency for site in sites}:
            outcome.note(
                f"these prices are in {currency}, and no site in {zone} pays them: "
                "that takes the same currency, a price_per_kwh and day_ahead = true"
            )


def news(values: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """The values that are not in `known`, or that differ from it."""
    return values.join(known, on=[*KEY, "value", "estimated"], how="anti", maintain_order="left")


def check(rows: Rows, signal: Signal) -> None:
    field, least, most = (
        ("price_per_kwh", -MAX_PRICE_PER_KWH, MAX_PRICE_PER_KWH)
        if signal == "price"
        else ("g_per_kwh", 0, MAX_G_PER_KWH)
    )
    rows.set(**{field: pl.col("value")})
    rows.require_span()
    rows.refuse(pl.col("end") == pl.col("start"), "end: expected a time after start")
    rows.expect(field, pl.col(field).is_between(least, most), f"{least} to {most}")
    rows.refuse(pl.col("revised_at") > clock.now() + DAY, "revised_at: expected a time that has come")
    rows.refuse(
        pl.col(field).n_unique().over(*KEY, "estimated", "revised_at") > 1,
        f"{field}: another row gives the same period a different value",
    )


def queue_cut_hours(conn: Connection, clusters: set[str], values: pl.DataFrame) -> None:
    """Queue the hours in which a value begins or ends inside a slot."""
    cut = bulk.among(conn, hours.c.hour, np.unique(off_slot(values) // HOUR * HOUR).tolist())
    queue_hours(conn, hours.c.cluster.in_(clusters) & cut)


def _queue_runs(conn: Connection, clusters: set[str], old: Sourced, new: Sourced) -> None:
    edges = new.steps.edges  # these values are never deleted, so the new edges include the old
    was, now = (np.array(side.sources)[side.source_at(edges)] for side in (old, new))
    (differ,) = np.nonzero((was != now) | (old.steps.at(edges) != new.steps.values))
    if len(differ):
        start, end = int(edges[differ[0]]) - HOOK_SLACK, int(edges[differ[-1] + 1]) + HOOK_SLACK
        queue_runs(conn, runs.c.cluster.in_(clusters) & (runs.c.end >= start) & (runs.c.since <= end))
