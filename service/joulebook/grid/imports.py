"""Intensity files: Electricity Maps' downloads, and our own CSV."""

from typing import BinaryIO, get_args

import polars as pl
from pydantic import BaseModel

from joulebook.access.caller import Caller
from joulebook.core.specs import Zone
from joulebook.core.units import DAY, HOUR
from joulebook.db.database import Database
from joulebook.errors import Invalid
from joulebook.fields import Text
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.files.table import lines, read_table
from joulebook.grid.store import Basis, sites_in, store
from joulebook.ledger.settle import settle
from joulebook.sites.store import load_catalog

OURS = ["start", "end", "g_per_kwh"]
THEIRS = ["datetime_utc"]
THEIR_VALUES = {
    "carbon_intensity_gco2eq_kwh_life_cycle": "lifecycle",
    "carbon_intensity_gco2eq_kwh_lca": "lifecycle",
    "carbon_intensity_gco2eq_kwh_direct": "direct",
}
OPTIONAL = ["basis", "source", "estimated", "zone_id", "data_estimated", *THEIR_VALUES]
# Their rows have no end; the step is the longest of these that fits between any two.
STEPS = {"1y": 365 * DAY, "1mo": 28 * DAY, "1d": DAY, "1h": HOUR, "30m": HOUR // 2, "15m": HOUR // 4, "5m": 0}


class GridFile(BaseModel, extra="forbid"):
    zone: Zone
    name: Text = "upload"


def import_grid(db: Database, caller: Caller, file: BinaryIO, request: GridFile) -> Outcome:
    with db.read() as conn:
        timezones = {site.timezone for site in sites_in(load_catalog(conn), caller, request.zone).values()}
    outcome = Outcome()
    for cells in read_table(lines(file), [OURS, THEIRS], OPTIONAL, outcome):
        if "datetime_utc" in cells.frame:
            _electricity_maps(cells, request.zone, outcome)
        else:
            _ours(cells, request.name, min(timezones) if len(timezones) == 1 else None)
        cells.set(revised_at=pl.lit(None, pl.Int64), value=pl.col("g_per_kwh"))
        store(db, caller, request.zone, "intensity", cells, outcome)
    settle(db)
    return outcome


def _ours(cells: Cells, name: str, timezone: str | None) -> None:
    cells.span(timezone)
    cells.number("g_per_kwh")
    cells.flag("estimated")
    cells.name("source", default=name)
    cells.set(basis=cells.text("basis").str.to_lowercase().str.replace_all("[ -]", "").fill_null("lifecycle"))
    cells.expect("basis", pl.col("basis").is_in(get_args(Basis)), "lifecycle, direct or marginal")


def _electricity_maps(cells: Cells, zone: str, outcome: Outcome) -> None:
    zones = cells.frame.select(cells.text("zone_id").str.to_uppercase().drop_nulls().unique()).to_series()
    if len(zones) and zone not in zones:
        raise Invalid(f"the file is for zone {zones[0]}, not {zone}")
    cells.expect("zone_id", cells.text("zone_id").str.to_uppercase().fill_null(zone) == zone, zone)
    column = next((name for name in THEIR_VALUES if name in cells.frame), None)
    if column is None:
        raise Invalid("expected a column 'Carbon intensity gCO₂eq/kWh (Life cycle)', '(LCA)' or '(direct)'")
    cells.set(start=pl.col("datetime_utc"), g_per_kwh=pl.col(column), estimated=cells.text("data_estimated"))
    cells.time("start", "UTC")
    cells.number("g_per_kwh")
    cells.flag("estimated")

    gap = cells.frame.select(pl.col("start").unique().sort().diff().min()).item() or HOUR
    step = next(step for step, length in STEPS.items() if length <= gap)
    outcome.note(f"each value holds for {step}, on the {THEIR_VALUES[column]} basis")
    end = pl.col("start").cast(pl.Datetime("ms")).dt.offset_by(step).dt.epoch("ms")
    cells.set(end=end, basis=pl.lit(THEIR_VALUES[column]), source=pl.lit("Electricity Maps"))
    if gap >= DAY:  # a day's mean is only an estimate of each hour's value, and must not replace one
        cells.set(estimated=pl.lit(True))
    blank = pl.col("g_per_kwh").is_null() & pl.col("problem").is_null()
    if cells.frame.select(blank.any()).item():
        outcome.note("rows with no value were left as gaps")
        cells.frame = cells.frame.filter(~blank)
