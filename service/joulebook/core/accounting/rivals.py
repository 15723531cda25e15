"""Counts a device once where two sources read it under different ids, as the collector and an exporter may."""

from collections.abc import Sequence

import numpy as np

from joulebook.core.accounting.readings import Batch, Meter
from joulebook.core.accounting.units import Bools, Floats, Ints


def has_rivals(batches: Sequence[Batch]) -> bool:
    """Whether the meters of some kind come from more than one source."""
    sources = {(meter.kind, meter.source) for batch in batches for meter in batch.layout.meters}
    return len({kind for kind, _ in sources}) < len(sources)


class Rivals:
    """Follows the tables of a timeline as each batch is laid over them. They have a row for each meter."""

    def __init__(self, watts: Floats, listed: Bools) -> None:
        self._watts, self._listed = watts, listed
        self._numbers: dict[tuple[str, str | None], int] = {}  # of each kind and source
        self._listed_by = np.full(watts.shape, -1)

    def settle(self, meters: Sequence[Meter], rows: Ints, read: Floats, span: slice) -> None:
        """Keep one source for each kind of meter: that of the batch just laid, unless it read none and another did."""
        watts, listed, listed_by = self._watts[:, span], self._listed[:, span], self._listed_by[:, span]
        numbers = np.array([self._numbers.setdefault((m.kind, m.source), len(self._numbers)) for m in meters])
        for kind in {meter.kind for meter in meters}:
            of_kind = np.array([meter.kind == kind for meter in meters])
            ours = rows[of_kind]
            others = [n for (its_kind, _), n in self._numbers.items() if its_kind == kind and n not in numbers]
            theirs = np.isin(listed_by, others)
            they_win = np.isnan(read[of_kind]).all(axis=0) & (theirs & ~np.isnan(watts)).any(axis=0)
            listed[ours] &= ~they_win | theirs[ours]
            listed_by[ours] = np.where(they_win, listed_by[ours], numbers[of_kind, None])
            theirs[ours] = False  # under the same id, a device is one meter already
            beaten = theirs & ~they_win
            watts[beaten], listed[beaten], listed_by[beaten] = np.nan, False, -1
