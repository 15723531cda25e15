"""Intensities from the CSV of one of Energy-Charts' charts. Only the row of units shows which series they are."""

import re
from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.grid.downloads.base import Download, end_at_next_start, position, read_values
from joulebook.books.intake.grid.downloads.energy_charts import TIME, split_units
from joulebook.books.intake.grid.providers.energy_charts import EnergyCharts
from joulebook.files.cells import Cells
from joulebook.files.table import listed
from joulebook.support.errors import Invalid

SIGNAL = "intensity"
UNIT = r"(?i)\bg ?(?:CO[2₂][^/]*)?/ ?kWh"
FORECAST = r"(?i)forecast|prognose|vorhersage"


def recognises(titles: list[str]) -> bool:
    return None not in (position(titles, TIME), position(titles, ".*CO[2₂].*"))


def read(download: Download) -> Iterator[Cells]:
    titles = download.header.titles
    units, download = split_units(download)
    found = [k for k, unit in units.items() if re.search(UNIT, unit) and not re.search(FORECAST, titles[k])]
    if len(found) != 1:
        raise Invalid(
            "expected one series in g/kWh that is not a forecast, with its unit below its heading; "
            f"got {listed([titles[k] for k in found]) or 'none'}"
        )
    for cells in download.chunks({"start": position(titles, TIME), "intensity": found[0]}):
        read_values(cells, "intensity")
        cells.time("start", None)
        end_at_next_start(cells)
        cells.set(basis=pl.lit("unstated"), source=pl.lit(EnergyCharts.source), estimated=pl.lit(False))
        yield cells
