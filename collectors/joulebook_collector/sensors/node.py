"""The node's total, from the first source that can be read. Those after it are not asked."""

from __future__ import annotations

from collections.abc import Sequence

from ..reading import Meter
from .base import Asker, Sample, Sensor


class NodeMeter:
    """Reports every source under one meter id, so that two totals never cover the same time."""

    name = "node"

    def __init__(self, sources: Sequence[Sensor]) -> None:
        self._sources = sources
        self._askers: list[Asker] = []
        self._origin: tuple[str, int] | None = None  # the source of the last value, and its epoch
        self._epoch = 0

    def read(self, now: float) -> Sample:
        sample = Sample()
        for source in self._sources:
            sample.add(source.read(now))
            if sample.pending or any(meter.energy_j is not None for meter in sample.meters):
                break
        for asker in self._askers:
            if asker not in sample.askers:
                asker.rest()
        self._askers = sample.askers
        if sample.meters:
            last = sample.meters[-1]
            if last.energy_j is not None and self._origin != (last.source, last.epoch):
                self._origin, self._epoch = (last.source, last.epoch), self._epoch + 1
            source_name = self._origin[0] if self._origin else last.source
            sample.meters = [Meter(self.name, "node", source_name, last.energy_j, self._epoch)]
        return sample
