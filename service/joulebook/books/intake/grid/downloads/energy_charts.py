"""Day-ahead prices from the CSV of one of Energy-Charts' charts. The row below its header has the units."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from joulebook.books.intake.grid.downloads.base import Download, as_prices, end_at_next_start, position, read_values
from joulebook.books.intake.grid.providers.energy_charts import EnergyCharts
from joulebook.files.cells import Cells
from joulebook.files.table import cells_of, listed
from joulebook.support.errors import Invalid

SIGNAL = "price"
TIME = r"(?:Date|Datum) \(.+\)"
PRICE = r"Day.Ahead Au[ck]tion(?: \((.+)\))?"


def recognises(titles: list[str]) -> bool:
    return None not in (position(titles, TIME), position(titles, "Day.Ahead Au[ck]tion.*"))


def read(download: Download) -> Iterator[Cells]:
    titles = download.header.titles
    matches = {k: re.fullmatch(PRICE, title.strip(), re.IGNORECASE) for k, title in enumerate(titles)}
    # Older files name no bidding zone.
    prices = {match[1] or download.region or download.zone: k for k, match in matches.items() if match}
    if not prices:  # EXAA's is a second auction, as ENTSO-E's Sequence 2 is
        raise Invalid(f"expected the series Day Ahead Auction, and not another exchange's; got {listed(titles)}")
    named = any(match and match[1] for match in matches.values())
    ours = {area: prices[area] for area in (download.ours_among(prices) if named else prices)}
    units, download = split_units(download)
    unit = units.get(next(iter(ours.values()))) or "EUR/MWh"
    if not (currency := re.search(r"([A-Z]{3}|Euro|€) ?/ ?MWh", unit)):
        raise Invalid(f"expected prices in a unit such as EUR/MWh, got {unit[:40]!r}")
    for cells in download.chunks({"start": position(titles, TIME), **ours}):
        read_values(cells, *ours)
        # The heading says GMT+1 even in summer, so only each time's own offset can be trusted.
        cells.time("start", None)
        end_at_next_start(cells)
        yield as_prices(cells, EnergyCharts.source, pl.lit(currency[1] if currency[1].isupper() else "EUR"))


def split_units(download: Download) -> tuple[dict[int, str], Download]:
    """Return each column's unit, if the file has a row of them, and the download without that row."""
    header, line = download.header, next(download.lines, "")
    while line and not line.strip(header.delimiter + " \n"):
        header, line = header._replace(line=header.line + 1), next(download.lines, "")
    units = dict(enumerate(cells_of(line, header.delimiter)[: len(header.titles)]))
    if any(re.search(r"/ ?[kM]Wh", unit) for unit in units.values()):
        return units, replace(download, header=header._replace(line=header.line + 1))
    return {}, replace(download, header=header, lines=chain([line], download.lines))
