"""Taking in intensities, and queueing the runs that a new value reprices."""

from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import AwareDatetime, BaseModel, Field, SkipValidation
from sqlalchemy import Connection

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.core.catalog import Catalog
from joulebook.core.holdings import HOOK_SLACK
from joulebook.core.intensity import Intensity, intensity
from joulebook.core.specs import MAX_G_PER_KWH, Site, Zone
from joulebook.core.units import DAY, HOUR
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import hours, intensities, runs
from joulebook.fields import Text
from joulebook.files.outcome import Outcome
from joulebook.files.rows import Rows
from joulebook.grid.series import SCHEMA, load, off_slot
from joulebook.readings.queue import queue_hours
from joulebook.runs.queue import queue_runs
from joulebook.sites.store import load_catalog

Basis = Literal["lifecycle", "direct", "marginal"]
# A value is replaced by a measured one, or by a revision that is not older.
BETTER = "(NOT excluded.estimated, excluded.revised_at) >= (NOT intensities.estimated, intensities.revised_at)"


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
    """The sites that a zone prices; the caller must be the admin of them all."""
    caller.require()
    sites = {version.name: version.spec for version in catalog.sites if version.spec.zone == zone}
    caller.require_sites(set(sites))
    return sites


def receive(db: Database, caller: Caller, request: Values) -> Outcome:
    outcome = Outcome()
    store(db, caller, request.zone, Rows.from_models(Value, request.values, SCHEMA), outcome)
    return outcome


def store(db: Database, caller: Caller, zone: str, rows: Rows, outcome: Outcome) -> None:
    rows.require_span()
    rows.refuse(pl.col("end") == pl.col("start"), "end: expected a time after start")
    rows.expect("g_per_kwh", pl.col("g_per_kwh").is_between(0, MAX_G_PER_KWH), f"0 to {MAX_G_PER_KWH}")
    rows.refuse(pl.col("revised_at") > clock.now() + DAY, "revised_at: expected a time that has come")
    key = ["start", "end", "basis", "source"]
    rows.refuse(
        pl.col("g_per_kwh").n_unique().over(*key, "estimated", "revised_at") > 1,
        "g_per_kwh: another row gives the same period a different value",
    )
    values = outcome.keep(rows).select(*SCHEMA).with_columns(pl.col("revised_at").fill_null(clock.now()))
    with db.write() as conn:
        catalog = load_catalog(conn)
        sites = sites_in(catalog, caller, zone)
        if not sites:
            outcome.note(f"no site is in zone {zone}, so these values price nothing yet")
        if values.is_empty():
            return
        span: Any = values.select(pl.min("start"), pl.max("end")).row(0)
        before = load(conn, zone, *span)
        bulk.upsert(conn, intensities, values.with_columns(zone=pl.lit(zone)), "excluded.{0}", BETTER)
        after = load(conn, zone, *span)
        changed = after.join(before, on=[*key, "g_per_kwh", "estimated"], how="anti")
        outcome.count(stored=len(changed), of=len(values))
        if sites:
            clusters = {v.spec.cluster for v in catalog.machines if v.spec.site in sites}
            _queue_runs(conn, clusters, *(intensity(side, next(iter(sites.values()))) for side in (before, after)))
            queue_cut_hours(conn, clusters, changed)


def queue_cut_hours(conn: Connection, clusters: set[str], values: pl.DataFrame) -> None:
    """Queue the hours in which a value begins or ends inside a slot."""
    cut = bulk.among(conn, hours.c.hour, np.unique(off_slot(values) // HOUR * HOUR).tolist())
    queue_hours(conn, hours.c.cluster.in_(clusters) & cut)


def _queue_runs(conn: Connection, clusters: set[str], old: Intensity, new: Intensity) -> None:
    edges = new.g_per_kwh.edges  # values are never deleted, so these include the old ones
    was, now = (np.array(side.sources)[side.origin[side.g_per_kwh.index(edges)]] for side in (old, new))
    (differ,) = np.nonzero((was != now) | (old.g_per_kwh.at(edges) != new.g_per_kwh.values))
    if len(differ):
        start, end = int(edges[differ[0]]) - HOOK_SLACK, int(edges[differ[-1] + 1]) + HOOK_SLACK
        queue_runs(conn, runs.c.cluster.in_(clusters) & (runs.c.end >= start) & (runs.c.since <= end))
