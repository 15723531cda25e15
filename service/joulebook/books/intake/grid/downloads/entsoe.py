"""Day-ahead prices from ENTSO-E's Transparency Platform, in its older and its newer layout."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from joulebook.books.intake.grid.downloads.base import Download, as_prices, position, read_values
from joulebook.files.cells import Cells
from joulebook.support.errors import Invalid
from joulebook.support.fields import CURRENCY, IN_WORDS

col = pl.col
SIGNAL = "price"
PERIOD = r"MTU \((\w+)(?:/\w+)?\)"
PRICE = r"Day-ahead Price [\[(](\w+) ?/ ?MWh[\])]"
AREA = r"BZN\|(.+)"
TIMEZONES = {"UTC": "UTC", "WET": "Europe/Lisbon", "CET": "Europe/Brussels", "EET": "Europe/Athens"}


def recognises(titles: list[str]) -> bool:
    return None not in (position(titles, PERIOD), position(titles, PRICE))


def read(download: Download) -> Iterator[Cells]:
    titles = download.header.titles
    clock, currency = _in_title(titles, PERIOD).upper(), _in_title(titles, PRICE).upper()
    if clock not in TIMEZONES:
        raise Invalid(f"expected times in one of {', '.join(TIMEZONES)}, got {clock[:40]}")
    if area := _in_title(titles, AREA):  # the older layout has it as a last heading, with no cells below it
        download.ours_among([area])
        download = replace(download, header=download.header._replace(spare_titles=1))
    patterns = {"period": PERIOD, "price": PRICE, "area": "Area", "sequence": "Sequence", "currency": "Currency"}
    ours, areas = list[str](), set[str]()
    for cells in download.chunks({name: position(titles, pattern) for name, pattern in patterns.items()}):
        cells.set(area=cells.text("area").str.strip_prefix("BZN|"))
        areas.update(cells.frame.filter(col("problem").is_null())["area"].drop_nulls())
        if areas:
            ours = download.ours_among(areas)
        # Germany and Austria have a second auction, whose prices are not the market's reference.
        second = cells.text("sequence").str.contains(r"[2-9]$").fill_null(False)
        unwanted = (second | ~col("area").is_in(ours).fill_null(True)) & col("problem").is_null()
        if cells.frame.select(unwanted.any()).item():
            download.outcome.note("prices of other bidding zones, or of a second auction (Sequence 2), were left out")
            cells.frame = cells.frame.filter(~unwanted)
        cells.set(price=col("price").replace("n/e", None))  # "not expected"
        read_values(cells, "price")
        # The day always comes first, which is how dates with dots are read.
        times = col("period").str.replace_all("/", ".").str.splitn(" - ", 2).struct
        cells.set(start=times[0], end=times[1])
        cells.periods(TIMEZONES[clock], ["area"])
        cells.set(currency=cells.text("currency").fill_null(currency))
        cells.expect("currency", col("currency").str.contains(CURRENCY), IN_WORDS[CURRENCY])
        yield as_prices(cells, "ENTSO-E", col("currency"))


def _in_title(titles: list[str], pattern: str) -> str:
    """The pattern's group in the first title that matches it, or nothing."""
    matches = (re.fullmatch(pattern, title.strip(), re.IGNORECASE) for title in titles)
    return next((match[1] for match in matches if match), "")
