"""A file that holds a count of energy."""

from __future__ import annotations

from .. import files
from ..reading import Kind, Meter
from .base import Fault, Problem, Sample
from .energy import STUCK_AFTER_S, Energy


class CounterFile:
    def __init__(
        self,
        meter_id: str,
        kind: Kind,
        source: str,
        path: str,
        remedy: str,
        scale: float = 1,
        stuck_after_s: float = STUCK_AFTER_S,
    ) -> None:
        self.id, self.energy = meter_id, Energy(stuck_after_s)
        self._meter = Meter(meter_id, kind, source, None)
        self._path, self._scale, self._remedy = path, scale, remedy

    def fetch(self) -> float | Exception:
        """Read the file without counting its value, so that the caller can read a set of files again."""
        try:
            return files.number(self._path) * self._scale
        except (OSError, ValueError) as error:
            return error

    def record(self, now: float, fetched: float | Exception, sample: Sample) -> None:
        energy_j = None if isinstance(fetched, Exception) else self.energy.update(now, fetched, None)
        if energy_j is None:
            error = fetched if isinstance(fetched, Exception) else Fault("its counter is stuck")
            sample.problems.append(Problem.of(self.id, error, self._remedy))
        sample.meters.append(self._meter._replace(energy_j=energy_j, epoch=self.energy.epoch))
