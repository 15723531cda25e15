"""Step functions of time: grid intensity, price, the depreciation rate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from joulebook.core.accounting.units import ALWAYS, Floats, Ints, ratio


@dataclass(frozen=True)
class Steps:
    """`values[i]` holds from `edges[i]` to the next edge. The first edge is `ALWAYS`."""

    edges: Ints
    values: Floats

    @classmethod
    def constant(cls, value: float) -> Self:
        return cls(np.array([ALWAYS]), np.array([value], float))

    def index(self, t: Ints) -> Ints:
        return np.searchsorted(self.edges, t, "right") - 1

    def at(self, t: Ints) -> Floats:
        return self.values[self.index(t)]

    def mean(self, start: Ints, end: Ints) -> Floats:
        """The mean over each span; a span of no length takes the value at its instant."""
        first, last = self.index(start), self.index(np.maximum(start, end - 1))
        if (first == last).all():
            return self.values[first]
        second = np.minimum(first + 1, last)
        area = self.values[first] * (self.edges[second] - start) + self.values[last] * (end - self.edges[last])
        for before in self._areas_before():
            area += before[last] - before[second]
        return np.where(first == last, self.values[first], ratio(area, (end - start).astype(float)))

    def _areas_before(self) -> list[Floats]:
        # Whole and fractional parts each add up without rounding. So a mean does not depend on how
        # much of the series was loaded, and pricing a run again posts no correction of one µg.
        areas = self.values[:-1] * np.diff(self.edges)
        areas[:1] = 0  # the first step has no start, so no span contains all of it
        fraction, integer = np.modf(areas)
        return [np.r_[0, np.cumsum(part)] for part in (integer, np.rint(fraction * 2**20) / 2**20)]
