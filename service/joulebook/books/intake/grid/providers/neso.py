"""The National Energy System Operator: half-hourly direct emissions in Great Britain and its regions."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, ClassVar

import polars as pl
from pydantic import AwareDatetime, BaseModel, Field

from joulebook.books.facts.grid.series import Signal
from joulebook.books.intake.grid.http import Http
from joulebook.books.intake.grid.providers.base import Point, Provider, checked, require_place, stamp
from joulebook.core.accounting.units import DAY, HOUR, SECOND
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.files.table import heading
from joulebook.support import clock
from joulebook.support.errors import Invalid

MINUTE = 60 * SECOND
FIRST = clock.instant(datetime(2017, 9, 12, tzinfo=UTC))
# In the order of their ids, from 1.
REGIONS = [
    *("North Scotland", "South Scotland", "North West England", "North East England", "Yorkshire"),
    *("North Wales & Merseyside", "South Wales", "West Midlands", "East Midlands", "East England"),
    *("South West England", "South England", "London", "South East England", "England", "Scotland", "Wales"),
]
IDS = {key: id_ for id_, name in enumerate(REGIONS, 1) for key in (str(id_), heading(name))}
OUTWARD_CODE = r"[A-Za-z]{1,2}\d[A-Za-z\d]?"
ACTUAL = "actual_carbon_intensity_gco2_kwh"


class Intensity(BaseModel):
    forecast: float | None
    actual: float | None = None


class Row(BaseModel):
    start: AwareDatetime = Field(alias="from")
    end: AwareDatetime = Field(alias="to")
    intensity: Intensity


class National(BaseModel):
    data: list[Row]


class Regional(National):
    regionid: int


class Neso(Provider):
    source = "NESO"
    url = "https://api.carbonintensity.org.uk"
    signals = ("intensity", "forecast")
    bases = ("direct",)
    country = "GB"
    longest = 13 * DAY
    forms: ClassVar = [["datetime_utc", ACTUAL], ["datetime", "actual"], *(["datetime_utc", name] for name in REGIONS)]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._id = IDS.get(heading(self.region or ""))
        if self.region and not self._id and not re.fullmatch(OUTWARD_CODE, self.region):
            raise Invalid(
                f"region: expected one such as 13 or London, or a postcode's first half, got {self.region!r:.40}"
            )

    def fetch(self, http: Http, signal: Signal, start: int, end: int) -> Iterator[Point]:
        if signal == "forecast":
            end = min(end, start + 2 * DAY)
        start = max(start, FIRST)
        # NESO selects rows by their end time, and silently cuts a request short at New Year. The year's last half hour
        # ends at New Year, so it comes only with a request that starts then.
        new_year = clock.instant(datetime(clock.moment(end).year, 1, 1, tzinfo=UTC))
        if start < new_year:
            yield from self._get(http, start + MINUTE, new_year - MINUTE)
            yield from self._get(http, new_year, max(end, new_year + HOUR))
        elif start < end:
            yield from self._get(http, start + MINUTE, end)

    def _get(self, http: Http, first: int, last: int) -> Iterator[Point]:
        path = "/intensity/{}/{}".format(*(stamp(t, "%Y-%m-%dT%H:%MZ") for t in (first, last)))
        if self.region:
            path = f"/regional{path}/" + (f"regionid/{self._id}" if self._id else f"postcode/{self.region.upper()}")
        if (reply := http.get(path)) is not None:  # the reply is null before a series began
            yield from self.parse(reply)

    @staticmethod
    def recognises(reply: dict[str, Any]) -> bool:
        return reply.keys() == {"data"}

    def parse(self, reply: Any) -> Iterator[Point]:
        match reply:
            case {"data": {"data": _} as region} | {"data": [{"data": _} as region]}:
                found = checked(Regional, region)
                require_place(f"region {found.regionid}", self._id and f"region {self._id}")
                now = clock.now()
                for start, end, intensity in _periods(found):
                    # Regions are never measured, so once a half hour is over its forecast is the final figure.
                    yield Point(
                        "intensity" if end <= now else "forecast", start, end, intensity.forecast, "direct", True
                    )
            case {"data": [{"regions": _}, *_]}:
                raise Invalid("this reply has every region; expected that for one region or postcode")
            case _:
                for start, end, intensity in _periods(checked(National, reply)):
                    if intensity.actual is None:
                        yield Point("forecast", start, end, intensity.forecast, "direct")
                    else:
                        yield Point("intensity", start, end, intensity.actual, "direct")

    def read(self, cells: Cells, outcome: Outcome) -> None:
        national = next((name for name in (ACTUAL, "actual") if name in cells.frame), None)
        column = national or (REGIONS[self._id - 1] if self._id else "")
        if column not in cells.frame:
            found = ", ".join(name for name in REGIONS if name in cells.frame)
            raise Invalid(f"the file has a column for each region; expected --region with one of {found}")
        when = "datetime_utc" if "datetime_utc" in cells.frame else "datetime"
        cells.time(when, "UTC")
        cells.number(column)
        outcome.note("each value holds for the half hour that starts at its time")
        cells.set(
            start=pl.col(when), end=pl.col(when) + HOUR // 2, value=pl.col(column), estimated=pl.lit(not national)
        )
        if not national:
            cells.set(value=pl.when(pl.col("end") <= clock.now()).then("value"))  # the rest are still forecasts


def _periods(reply: National) -> Iterator[tuple[int, int, Intensity]]:
    return ((clock.instant(row.start), clock.instant(row.end), row.intensity) for row in reply.data)
