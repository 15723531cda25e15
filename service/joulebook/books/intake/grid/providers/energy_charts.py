"""Fraunhofer ISE's Energy-Charts: intensities by country and day-ahead prices by bidding zone, in Europe."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel, Field

from joulebook.books.facts.grid.series import Signal
from joulebook.books.intake.grid.http import Http, ProviderError
from joulebook.books.intake.grid.providers.base import Point, Provider, checked, price_point, stamp
from joulebook.core.accounting.units import DAY, HOUR, SECOND
from joulebook.support.errors import Invalid

ITALY = {
    "IT-NO": "IT-North",
    "IT-CNO": "IT-Centre-North",
    "IT-CSO": "IT-Centre-South",
    "IT-SO": "IT-South",
    "IT-SAR": "IT-Sardinia",
    "IT-SIC": "IT-Sicily",
}
# Zones whose bidding zone cannot be told from their name, as DK1 can from DK-DK1.
BIDDING_ZONES = {"DE": "DE-LU", "LU": "DE-LU", "DK-BHM": "DK2", **ITALY}


class Reply(BaseModel):
    unix_seconds: list[Annotated[int, Field(ge=0, le=2**32)]]
    co2eq: list[float | None] | None = None
    co2eq_forecast: list[float | None] | None = None
    price: list[float | None] | None = None
    unit: str = ""
    deprecated: bool | None = None


class EnergyCharts(Provider):
    source = "Energy-Charts"
    url = "https://api.energy-charts.info"
    signals = ("intensity", "forecast", "price")
    bases = ("unstated",)
    longest = 365 * DAY
    fetches_a_poll = 2  # it allows about two a minute

    def fetch(self, http: Http, signal: Signal, start: int, end: int) -> Iterator[Point]:
        path, place = (
            ("/price", {"bzn": bidding_zone(self.zone, self.region)})
            if signal == "price"
            else ("/co2eq", {"country": self._country()})
        )
        try:
            yield from self.parse(http.get(path, place | {"start": stamp(start), "end": stamp(end)}))
        except ProviderError as error:
            if error.status != 404:  # no data
                raise

    def _country(self) -> str:
        """The country to ask for intensities. The feed's `region` may be a bidding zone, which can span countries."""
        own = self.zone.partition("-")[0].lower()
        named = [part.rstrip("0123456789") for part in (self.region or own).lower().split("-")]
        country = own if own in named else named[0]
        return "uk" if country == "gb" else country

    @staticmethod
    def recognises(reply: dict[str, Any]) -> bool:
        return "unix_seconds" in reply

    def parse(self, reply: Any) -> Iterator[Point]:
        found = checked(Reply, reply)
        if found.co2eq is None and found.price is None:
            raise Invalid("expected co2eq or price beside unix_seconds")
        if found.deprecated:
            what = "prices" if found.co2eq is None else "intensities"
            self.warnings.add(f"{self.source} has marked its {what} as deprecated; change provider before they stop")
        periods = list(periods_from([seconds * SECOND for seconds in found.unix_seconds]))

        def along(field: str) -> Iterator[tuple[int, int, float | None]]:
            values = getattr(found, field) or []
            if values and len(values) != len(periods):
                raise Invalid(f"{field}: expected {len(periods)} values, one for each time, got {len(values)}")
            return ((start, end, value) for (start, end), value in zip(periods, values, strict=False))

        yield from (Point("intensity", *slot, "unstated") for slot in along("co2eq"))
        yield from (Point("forecast", *slot, "unstated") for slot in along("co2eq_forecast"))
        yield from (price_point(*slot, found.unit) for slot in along("price"))


def bidding_zone(zone: str, region: str | None) -> str:
    """The bidding zone whose prices are wanted. If `region` is only the country, the more exact zone is used."""
    place = region or zone
    if place.upper() == zone.partition("-")[0]:
        place = zone
    if numbered := re.fullmatch(r"(?:[A-Z]{2}-)?([A-Z]{2}\d)", place.upper()):
        return numbered[1]
    return BIDDING_ZONES.get(place.upper(), place.upper() if place.islower() else place)


def periods_from(starts: list[int]) -> Iterator[tuple[int, int]]:
    """Give each start an end. Starts may be missing, and the step may change, as the auction's did in October 2025."""
    gaps = [HOUR, *(abs(b - a) or HOUR for a, b in pairwise(starts)), HOUR]
    for start, around in zip(starts, pairwise(gaps), strict=False):
        yield start, start + min(HOUR, *around)
