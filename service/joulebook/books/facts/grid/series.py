"""Reading stored intensities, forecasts and prices."""

from typing import Literal

import numpy as np
import polars as pl
from sqlalchemy import Connection, bindparam, select

from joulebook.books.facts.grid.tables import grid_values
from joulebook.core.accounting.attribution import SLOT
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.electricity_price import electricity_price
from joulebook.core.accounting.holdings import HOOK_SLACK
from joulebook.core.accounting.intensity import intensity
from joulebook.core.accounting.sourced import Supply
from joulebook.core.accounting.specs import Site
from joulebook.core.accounting.units import Ints
from joulebook.db import bulk

Signal = Literal["intensity", "forecast", "price"]
BILLED: tuple[Signal, ...] = ("intensity", "price")
SCHEMA = {
    "start": pl.Int64,
    "end": pl.Int64,
    "value": pl.Float64,
    "basis": pl.String,
    "source": pl.String,
    "estimated": pl.Boolean,
    "revised_at": pl.Int64,
}

_WITH_ODD_EDGE = select(grid_values.c.start, grid_values.c.end).where(
    grid_values.c.zone.in_(bindparam("zones", expanding=True)),
    grid_values.c.signal.in_(BILLED),
    grid_values.c.end > bindparam("first"),
    grid_values.c.start <= bindparam("last"),
    (grid_values.c.start % SLOT != 0) | (grid_values.c.end % SLOT != 0),
)


def load(conn: Connection, zone: str, signal: Signal, start: int, end: int) -> pl.DataFrame:
    v = grid_values.c
    query = select(*(v[name] for name in SCHEMA)).where(v.zone == zone, v.signal == signal)
    return bulk.load(conn, query.where(v.end > start, v.start <= end))


def billed(conn: Connection, zone: str, start: int, end: int) -> pl.DataFrame:
    return pl.concat(load(conn, zone, signal, start, end) for signal in BILLED)


def supplies(conn: Connection, catalog: Catalog, start: int, end: int) -> dict[int, Supply]:
    """Load the intensity and price for each version of a site, over the span and a slot beyond each end."""
    span = start - SLOT - HOOK_SLACK, end + SLOT + HOOK_SLACK
    zones = {version.spec.zone for version in catalog.sites}
    values = {(zone, signal): load(conn, zone, signal, *span) for zone in zones for signal in BILLED}

    def supply(site: Site) -> Supply:
        return Supply(
            intensity(values[site.zone, "intensity"], site), electricity_price(values[site.zone, "price"], site, *span)
        )

    return {version.id: supply(version.spec) for version in catalog.sites}


def odd_edges(conn: Connection, zones: set[str], start: int, end: int) -> Ints:
    """Return the times at which a grid value begins or ends inside a slot. Attribution must cut the slot there."""
    rows = conn.execute(_WITH_ODD_EDGE, {"zones": sorted(zones), "first": start, "last": end})
    return np.array(sorted({edge for row in rows for edge in row if edge % SLOT}), np.int64)


def off_slot(values: pl.DataFrame) -> Ints:
    edges = pl.concat([values["start"], values["end"]])
    return edges.filter(edges % SLOT != 0).to_numpy()
