"""A zone's carbon intensity as one step function that remembers where each value came from."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from joulebook.clock import instant
from joulebook.core.specs import Site
from joulebook.core.steps import Steps
from joulebook.core.units import ALWAYS, Ints

FALLBACK = 0


@dataclass(frozen=True)
class Intensity:
    g_per_kwh: Steps
    origin: Ints  # for each step, an index into `sources`
    sources: list[str]  # the first is the fallback

    def taken_from(self, source: int) -> Steps:
        """1 where the value is that source's."""
        return Steps(self.g_per_kwh.edges, (self.origin == source) * 1.0)


def _fallback(site: Site) -> tuple[Steps, str]:
    if site.intensity_g_per_kwh is not None:
        return Steps.constant(site.intensity_g_per_kwh), "fallback: the site's figure"
    years, values = zip(*sorted(site.yearly_g_per_kwh.items()), strict=True)
    edges = [ALWAYS, *(instant(datetime(year, 1, 1, tzinfo=UTC)) for year in years[1:])]
    return Steps(np.array(edges), np.array(values)), "fallback: the country's yearly mean"


def intensity(values: pl.DataFrame, site: Site) -> Intensity:
    """Lay stored values over the site's fallback.

    Where they overlap, life-cycle beats direct, measured beats estimated, and then the later revision
    wins. A marginal value says what one more kWh would emit, not what these did: it never counts.
    """
    fallback, fallback_source = _fallback(site)
    values = values.filter(pl.col("basis") != "marginal").sort(
        pl.col("basis") == "lifecycle", ~pl.col("estimated"), "revised_at", "start", "end", "source"
    )
    labels = values.select(pl.format("{} ({})", "source", "basis")).to_series()
    names = labels.unique().sort()
    start, end = values["start"].to_numpy(), values["end"].to_numpy()
    edges = np.unique(np.concatenate([fallback.edges, start, end]))
    winner = np.full(len(edges), -1)
    for row, span in enumerate(map(slice, edges.searchsorted(start), edges.searchsorted(end))):
        winner[span] = row
    g_per_kwh = np.where(winner < 0, fallback.at(edges), np.r_[values["g_per_kwh"].to_numpy(), 0][winner])
    origin = np.r_[labels.rank("dense").to_numpy(), FALLBACK].astype(np.int64)[winner]
    return Intensity(Steps(edges, g_per_kwh), origin, [fallback_source, *names])
