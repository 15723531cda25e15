"""Electricity Maps: hourly averages and day-ahead prices for most of the world."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import polars as pl
from pydantic import AliasChoices, AwareDatetime, BaseModel, Field

from joulebook.books.facts.grid.series import Signal
from joulebook.books.intake.grid.http import Http, ProviderError, Withheld
from joulebook.books.intake.grid.providers.base import Point, Provider, checked, price_point, require_place, stamp
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.support import clock
from joulebook.support.errors import Invalid

TOKEN = "JOULEBOOK_ELECTRICITY_MAPS_TOKEN"
GRANULARITY = {"hourly": HOUR, "15_minutes": HOUR // 4, "5_minutes": HOUR // 12}
# An auction price names its exchange as `source`, such as nordpool.com.
MODELLED = re.compile("electricity.?map|forecast|model|estimat", re.IGNORECASE)
COLUMNS = {
    f"carbon_intensity_{unit}_kwh_{title}": basis
    for title, basis in (("life_cycle", "lifecycle"), ("lca", "lifecycle"), ("direct", "direct"))
    for unit in ("gco2eq", "gcoeq")  # Excel saves the subscript as a question mark
}
# A download's rows have no end time. Their step is the longest of these that fits between every two rows.
STEPS = {"1y": 365 * DAY, "1mo": 28 * DAY, "1d": DAY, "1h": HOUR, "30m": HOUR // 2, "15m": HOUR // 4, "5m": 0}


class Row(BaseModel):
    datetime: AwareDatetime
    value: float | None = Field(validation_alias=AliasChoices("carbonIntensity", "value"))
    unit: str | None = None
    basis: Literal["lifecycle", "direct"] | None = Field(None, alias="emissionFactorType")
    estimated: bool | None = Field(None, alias="isEstimated")
    source: str | None = None

    @property
    def is_auction_price(self) -> bool:
        """Beyond the last auction, a reply goes on with modelled prices, which must not be billed."""
        if self.source:
            return not MODELLED.search(self.source)
        return clock.instant(self.datetime) <= clock.now()


class Reply(BaseModel):
    zone: str
    rows: list[Row] = Field(validation_alias=AliasChoices("data", "history", "forecast"))
    step: Literal["hourly", "15_minutes", "5_minutes"] = Field("hourly", alias="temporalGranularity")


class ElectricityMaps(Provider):
    source = "Electricity Maps"
    url = "https://api.electricitymaps.com/v4"
    signals = ("intensity", "forecast", "price")
    bases = ("lifecycle", "direct")
    secrets = (TOKEN,)
    longest = 10 * DAY
    forms: ClassVar = [["datetime_utc", column] for column in COLUMNS]
    optional: ClassVar = ["zone_id", "data_estimated"]

    def fetch(self, http: Http, signal: Signal, start: int, end: int) -> Iterator[Point]:
        path, basis = ("price-day-ahead", None) if signal == "price" else ("carbon-intensity", self.basis)

        def get(endpoint: str, **query: Any) -> Iterator[Point]:
            # Without disableCallerLookup, an unknown zone gets the values for wherever our IP address is.
            query |= {"zone": self.region or self.zone, "disableCallerLookup": "true", "emissionFactorType": basis}
            return self.parse(http.get(f"/{path}/{endpoint}", query, {"auth-token": http.secret(TOKEN)}))

        now = clock.now()
        if signal == "price" and end > now:
            try:
                yield from get("combined")  # tomorrow's prices, which `past-range` lacks
            except ProviderError as error:
                if error.status not in (401, 404):  # the plan or the zone has none
                    raise
        try:
            if signal == "forecast":
                yield from get("forecast", horizonHours=72)
            else:
                yield from get("past-range", start=stamp(start), end=stamp(min(end, (now // HOUR + 1) * HOUR)))
        except ProviderError as error:
            # 401 may only mean "not in your plan": a free key has the last day, and the shortest forecasts.
            if error.status == 401 and end > now - DAY:
                yield from get("forecast" if signal == "forecast" else "history")
                if start < (first := (now // HOUR + 1) * HOUR - DAY):
                    raise Withheld(error, first) from None
            elif error.status != 404:  # no data
                raise

    @staticmethod
    def recognises(reply: dict[str, Any]) -> bool:
        return "zone" in reply

    def parse(self, reply: Any) -> Iterator[Point]:
        latest = isinstance(reply, dict) and "datetime" in reply
        found = checked(Reply, reply | {"data": [reply]} if latest else reply)
        require_place(found.zone, self.region or self.zone)
        signal: Signal = "forecast" if "forecast" in reply else "intensity"
        for row in found.rows:
            start = clock.instant(row.datetime)
            end = start + GRANULARITY[found.step]
            if row.unit is None:
                yield Point(signal, start, end, row.value, row.basis or str(self.basis), bool(row.estimated))
            elif signal == "forecast":
                raise Invalid("this is a forecast of prices; expected the auction's results")
            elif row.is_auction_price:
                yield price_point(start, end, row.value, row.unit)

    def read(self, cells: Cells, outcome: Outcome) -> None:
        zone, theirs = (self.region or self.zone).upper(), cells.text("zone_id").str.to_uppercase()
        zones = cells.frame.select(theirs.drop_nulls().unique()).to_series()
        if len(zones) and zone not in zones:
            raise Invalid(f"the file is for zone {zones[0]}, not {zone}")
        cells.expect("zone_id", theirs.fill_null(zone) == zone, zone)
        column = next(name for name in COLUMNS if name in cells.frame)
        cells.time("datetime_utc", "UTC")
        cells.number(column)
        cells.flag("data_estimated")

        start = pl.col("datetime_utc")
        gap = cells.frame.select(start.unique().sort().diff().min()).item() or HOUR
        step = next(step for step, length in STEPS.items() if length <= gap)
        outcome.note(f"each value holds for {step}, on the {COLUMNS[column]} basis")
        cells.set(
            start=start,
            end=start.cast(pl.Datetime("ms")).dt.offset_by(step).dt.epoch("ms"),
            value=pl.col(column),
            basis=pl.lit(COLUMNS[column]),
            # A day's mean is only an estimate of each hour's value, and must not replace one.
            estimated=pl.col("data_estimated") | (gap >= DAY),
        )
