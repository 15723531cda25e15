"""A step function that remembers where each value came from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import Ints

FALLBACK = 0


@dataclass(frozen=True)
class Sourced:
    steps: Steps
    origin: Ints  # for each step, an index into `sources`
    sources: list[str]  # the first is the fallback

    @classmethod
    def fallback(cls, steps: Steps, source: str) -> Self:
        return cls(steps, np.full(len(steps.edges), FALLBACK), [source])

    def taken_from(self, source: int) -> Steps:
        """A function that is 1 where the value came from that source, and 0 elsewhere."""
        return Steps(self.steps.edges, (self.origin == source) * 1.0)

    def source_at(self, t: Ints) -> Ints:
        return self.origin[self.steps.index(t)]

    def under(self, values: pl.DataFrame, *rank: pl.Expr) -> "Sourced":
        """Return this function with stored values laid over it.

        Where those overlap, the highest `rank` wins, then a measured value, then the later revision.
        """
        values = values.sort(*rank, ~pl.col("estimated"), "revised_at", "start", "end", "source")
        labels = values.select(pl.format("{} ({})", "source", "basis")).to_series()
        start, end = values["start"].to_numpy(), values["end"].to_numpy()
        edges = np.unique(np.concatenate([self.steps.edges, start, end]))
        winner = np.full(len(edges), -1)
        for row, span in enumerate(map(slice, edges.searchsorted(start), edges.searchsorted(end))):
            winner[span] = row
        value = np.r_[values["value"].to_numpy(), 0][winner]
        origin = np.r_[labels.rank("dense").to_numpy(), 0].astype(np.int64)[winner] + len(self.sources) - 1
        return Sourced(
            Steps(edges, np.where(winner < 0, self.steps.at(edges), value)),
            np.where(winner < 0, self.source_at(edges), origin),
            [*self.sources, *labels.unique().sort()],
        )


@dataclass(frozen=True)
class Supply:
    """What a kWh emits and costs at a site."""

    intensity: Sourced
    price: Sourced
