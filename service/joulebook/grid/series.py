"""Reading stored intensities."""

import numpy as np
import polars as pl
from sqlalchemy import Connection, select

from joulebook.core.attribution import SLOT
from joulebook.core.catalog import Catalog
from joulebook.core.holdings import HOOK_SLACK
from joulebook.core.intensity import Intensity, intensity
from joulebook.core.units import Ints
from joulebook.db import bulk
from joulebook.db.schema import intensities

SCHEMA = {
    "start": pl.Int64,
    "end": pl.Int64,
    "g_per_kwh": pl.Float64,
    "basis": pl.String,
    "source": pl.String,
    "estimated": pl.Boolean,
    "revised_at": pl.Int64,
}


def load(conn: Connection, zone: str, start: int, end: int) -> pl.DataFrame:
    i = intensities.c
    return bulk.load(conn, select(*(i[name] for name in SCHEMA)).where(i.zone == zone, i.end > start, i.start <= end))


def grids(conn: Connection, catalog: Catalog, start: int, end: int) -> dict[int, Intensity]:
    """For each version of a site, its intensity over the span and the slots at its ends."""
    margin = SLOT + HOOK_SLACK
    values = {zone: load(conn, zone, start - margin, end + margin) for zone in {v.spec.zone for v in catalog.sites}}
    return {version.id: intensity(values[version.spec.zone], version.spec) for version in catalog.sites}


def odd_edges(conn: Connection, zones: set[str], start: int, end: int) -> Ints:
    """Where a value begins or ends inside a slot, which attribution must then cut."""
    edges = np.concatenate([off_slot(load(conn, zone, start, end)) for zone in zones])
    return np.unique(edges)


def off_slot(values: pl.DataFrame) -> Ints:
    edges = pl.concat([values["start"], values["end"]])
    return edges.filter(edges % SLOT != 0).to_numpy()
