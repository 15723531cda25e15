"""RTE's eco2mix, through ODRE: the direct emissions of production in mainland France."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import polars as pl
from pydantic import AwareDatetime, BaseModel

from joulebook.books.facts.grid.series import Signal
from joulebook.books.intake.grid.http import Http
from joulebook.books.intake.grid.providers.base import Point, Provider, checked, stamp
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.support import clock
from joulebook.support.errors import Invalid

col = pl.col
PAGE, LAST_OFFSET = 100, 9900
QUARTER, HALF = HOUR // 4, HOUR // 2
# Matches the `nature` of consolidated values, which are half-hourly with blank rows between them. The pattern has no
# accents, because RTE's own file is Latin-1.
HALF_HOURLY = "(?i)consolid|finitive"
TIMES = ["date_heure", "date_et_heure"]
VALUES = ["taux_de_co2_g_kwh", "taux_co2", "taux_de_co2"]


class Row(BaseModel):
    date_heure: AwareDatetime
    nature: str | None = None
    taux_co2: float | None = None


class Reply(BaseModel):
    results: list[Row]


class Eco2mix(Provider):
    source = "RTE eco2mix"
    url = "https://odre.opendatasoft.com/api/explore/v2.1"
    signals = ("intensity",)
    bases = ("direct",)
    country = "FR"
    longest = 30 * DAY  # 29 pages
    fetches_a_poll = 13
    forms: ClassVar = [[*when, value] for when in (*([t] for t in TIMES), ["date", "heures"]) for value in VALUES]
    optional: ClassVar = ["nature"]

    def fetch(self, http: Http, signal: Signal, start: int, end: int) -> Iterator[Point]:
        recent = list(self._pages(http, "eco2mix-national-tr", start, end))
        yield from recent
        # The real-time set has only the last few months.
        if (first := min((point.start for point in recent), default=end)) > start:
            yield from self._pages(http, "eco2mix-national-cons-def", start, first)

    def _pages(self, http: Http, dataset: str, start: int, end: int) -> Iterator[Point]:
        query = {
            "select": "date_heure,nature,taux_co2",
            "where": f"date_heure >= date'{stamp(start)}' and date_heure < date'{stamp(end)}' and taux_co2 is not null",
            "order_by": "date_heure",
            "limit": PAGE,
        }
        for offset in range(0, LAST_OFFSET + 1, PAGE):
            page = list(self.parse(http.get(f"/catalog/datasets/{dataset}/records", query | {"offset": offset})))
            yield from page
            if len(page) < PAGE:
                return
        raise Invalid(f"{dataset} has more rows than the period has quarter hours")

    @staticmethod
    def recognises(reply: dict[str, Any]) -> bool:
        return "results" in reply or "records" in reply

    def parse(self, reply: Any) -> Iterator[Point]:
        if isinstance(reply, dict) and "records" in reply:  # the first version of the API
            reply = {"results": [record.get("fields") for record in checked(list[dict[str, Any]], reply["records"])]}
        for row in checked(Reply, reply).results:
            start, step = clock.instant(row.date_heure), HALF if re.search(HALF_HOURLY, row.nature or "") else QUARTER
            yield Point("intensity", start, start + step, row.taux_co2, "direct")

    def read(self, cells: Cells, outcome: Outcome) -> None:
        column = next(name for name in VALUES if name in cells.frame)
        cells.set(**{column: col(column).replace(["ND", "-"], None)})
        cells.number(column)
        cells.set(value=col(column), estimated=pl.lit(False))
        if when := next((name for name in TIMES if name in cells.frame), None):
            cells.time(when, "Europe/Paris")
            cells.set(start=col(when))
        else:
            _paris_time(cells, outcome)
        half_hourly = cells.text("nature").str.contains(HALF_HOURLY).fill_null(False)
        cells.set(end=col("start") + pl.when(half_hourly).then(HALF).otherwise(QUARTER))
        cells.frame = cells.frame.filter(~(half_hourly & (col("value").is_null() & col("problem").is_null())))


def _paris_time(cells: Cells, outcome: Outcome) -> None:
    """Read the times in RTE's own file, which has no offsets and has 96 rows even on days when the clocks change."""
    disclaimer = pl.all_horizontal(col("date", "heures", "value").is_null(), cells.text("nature").is_null())
    cells.frame = cells.frame.filter(~disclaimer)
    cells.set(start=col("date") + " " + col("heures"))
    cells.time("start", "UTC")
    # Where the file has autumn's repeated hour twice, the order settles it.
    twice = pl.when(col("start").is_first_distinct()).then(pl.lit("earliest")).otherwise(pl.lit("latest"))
    fold = pl.when(col("start").is_unique()).then(pl.lit("null")).otherwise(twice)
    wall = col("start").cast(pl.Datetime("ms"))
    placed = wall.dt.replace_time_zone("Europe/Paris", ambiguous=fold, non_existent="null").dt.epoch("ms")
    cells.set(unplaced=wall.is_not_null() & placed.is_null() & col("problem").is_null(), start=placed)
    if len(lines := cells.frame.filter("unplaced")["line"]):
        listed = ", ".join(map(str, lines.head(20)))
        outcome.note(f"lines {listed} were left out: clocks in Paris changed, so their hour came twice or never")
        cells.frame = cells.frame.filter(~col("unplaced"))
