"""Day-ahead prices from the Bundesnetzagentur's SMARD, in German or English. Its times are German local time."""

import re
from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.grid.downloads.base import Download, as_prices, end_at_next_start, position, read_values
from joulebook.files.cells import Cells
from joulebook.files.table import heading

col = pl.col
SIGNAL = "price"
PRICE = r"(.+?) ?\[(?:€|EUR|Euro)/MWh\].*"
TIMES = {
    "start": "Datum von|Start date|Anfang|Start|Uhrzeit|Time of day",
    "end": "Datum bis|End date|Ende|End",
    "day": "Datum|Date",
}
NAMES = {
    "DE-LU": ["Deutschland/Luxemburg", "Germany/Luxembourg"],
    "DE-AT-LU": ["DE/AT/LU", "Deutschland/Österreich/Luxemburg", "Germany/Austria/Luxembourg"],
    "AT": ["Österreich", "Austria"],
    "BE": ["Belgien", "Belgium"],
    "CH": ["Schweiz", "Switzerland"],
    "CZ": ["Tschechien", "Czech Republic"],
    "DK1": ["Dänemark 1", "Denmark 1"],
    "DK2": ["Dänemark 2", "Denmark 2"],
    "FR": ["Frankreich", "France"],
    "HU": ["Ungarn", "Hungary"],
    "IT-North": ["Italien (Nord)", "Northern Italy"],
    "NL": ["Niederlande", "Netherlands"],
    "NO2": ["Norwegen 2", "Norway 2"],
    "PL": ["Polen", "Poland"],
    "SE4": ["Schweden 4", "Sweden 4"],
    "SI": ["Slowenien", "Slovenia"],
}
AREAS = {heading(name): area for area, names in NAMES.items() for name in names}


def recognises(titles: list[str]) -> bool:
    start, end, day = (position(titles, pattern) for pattern in TIMES.values())
    return bool(_price_columns(titles)) and start is not None and (end, day) != (None, None)


def _price_columns(titles: list[str]) -> dict[str, int]:
    matches = {k: re.fullmatch(PRICE, title.strip(), re.IGNORECASE) for k, title in enumerate(titles)}
    return {AREAS[heading(match[1])]: k for k, match in matches.items() if match and heading(match[1]) in AREAS}


def read(download: Download) -> Iterator[Cells]:
    titles = download.header.titles
    prices = _price_columns(titles)
    ours = {area: prices[area] for area in download.ours_among(prices)}
    for cells in download.chunks({name: position(titles, pattern) for name, pattern in TIMES.items()} | ours):
        read_values(cells, *ours)
        has_ends = "end" in cells.frame  # the oldest layout has none
        cells.set(end=cells.text("end"))
        if "day" in cells.frame:
            cells.set(start=col("day") + " " + col("start"))
            if has_ends:
                _give_ends_their_day(cells)
        cells.periods("Europe/Berlin")
        if not has_ends:
            end_at_next_start(cells)
        yield as_prices(cells, "SMARD", pl.lit("EUR"))


def _give_ends_their_day(cells: Cells) -> None:
    """The older layout gives the day once, so a period that ends at midnight has the wrong day for its end."""
    at_midnight = col("end").str.contains(r"(?i)^(?:0?0:00(?::00)?|12:00(?::00)? AM)$")
    cells.set(end=pl.when(~at_midnight).then(col("day") + " " + col("end")))
    cells.days("day")
    cells.set(end=col("end").fill_null(col("day").dt.offset_by("1d").cast(pl.String)))
