"""Day-ahead prices from the CSV of one of Energy-Charts' charts. The row below its header has the units."""

import re
from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.grid.downloads.base import Download, as_prices, end_at_next_start, position, read_values
from joulebook.books.intake.grid.providers.energy_charts import EnergyCharts
from joulebook.files.cells import Cells
from joulebook.support.errors import Invalid

col = pl.col
SIGNAL = "price"
TIME = r"(?:Date|Datum) \(.+\)"
PRICE = r"Day.Ahead Au[ck]tion(?: \((.+)\))?"


def recognises(titles: list[str]) -> bool:
    return None not in (position(titles, TIME), position(titles, PRICE))


def read(download: Download) -> Iterator[Cells]:
    titles = download.header.titles
    matches = {k: re.fullmatch(PRICE, title.strip(), re.IGNORECASE) for k, title in enumerate(titles)}
    # Older files name no bidding zone.
    prices = {match[1] or download.region or download.zone: k for k, match in matches.items() if match}
    named = any(match and match[1] for match in matches.values())
    ours = {area: prices[area] for area in (download.ours_among(prices) if named else prices)}
    currency = "EUR"
    for cells in download.chunks({"start": position(titles, TIME), **ours}):
        unit = pl.coalesce(*ours)
        has_units = (col("start").is_null() & unit.str.contains("/")).fill_null(False)
        for text in cells.frame.filter(has_units).select(unit).to_series():
            if not (found := re.search(r"([A-Z]{3}) ?/ ?MWh", text)):
                raise Invalid(f"expected prices in a unit such as EUR/MWh, got {text[:40]!r}")
            currency = found[1]
        cells.frame = cells.frame.filter(~has_units)
        read_values(cells, *ours)
        # The heading says GMT+1 even in summer, so only each time's own offset can be trusted.
        cells.time("start", None)
        end_at_next_start(cells)
        yield as_prices(cells, EnergyCharts.source, pl.lit(currency))
