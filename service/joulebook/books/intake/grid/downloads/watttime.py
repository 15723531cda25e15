"""WattTime's history in lb/MWh, as its Python client saves it or as its older downloads have it."""

import re
from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.grid.downloads.base import Download, end_at_next_start, position, read_values
from joulebook.books.intake.grid.providers.base import require_place
from joulebook.books.intake.grid.providers.watttime import KG_PER_LB, WattTime
from joulebook.files.cells import Cells
from joulebook.support.errors import Invalid

col = pl.col
SIGNAL = "intensity"
BASES = {"moer": "marginal", "aoer": "direct"}


def recognises(titles: list[str]) -> bool:
    forms = [("point.time", "value"), ("timestamp", "moer|aoer")]
    return any(None not in (position(titles, time), position(titles, value)) for time, value in forms)


def read(download: Download) -> Iterator[Cells]:
    titles = download.header.titles
    basis = _basis(download)
    patterns = {"start": "point.time|timestamp", "rate": "value|moer|aoer", "estimated": "imputed.data.used"}
    for cells in download.chunks({name: position(titles, pattern) for name, pattern in patterns.items()}):
        read_values(cells, "rate")
        cells.flag("estimated")
        cells.time("start", "UTC")
        end_at_next_start(cells)
        cells.set(value=col("value") * KG_PER_LB, basis=pl.lit(basis), source=pl.lit(WattTime.source))
        yield cells


def _basis(download: Download) -> str:
    """The client's files all have the same headings, and only a name such as CAISO_co2_aoer_2026.csv says more."""
    if (k := position(download.header.titles, "moer|aoer")) is not None:
        return BASES[download.header.titles[k].strip().lower()]
    if not (found := re.search(r"(?:^([A-Z0-9_]+)_)?co2_(moer|aoer)", download.name)):
        raise Invalid(
            "WattTime's file does not say whether its values are average or marginal; "
            "give it a name with co2_aoer or co2_moer in it, as WattTime's client does"
        )
    region, signal = found.groups()
    is_whole_grid = signal == "aoer" and region == (download.region or "").partition("_")[0]
    if region and not is_whole_grid:
        require_place(region, download.region)
    return BASES[signal]
