"""Any file that holds a power or an energy, times a scale: for DPUs and NICs."""

from __future__ import annotations

from .. import files
from ..settings import FileMeter
from .background import Background, Source
from .base import Sample, Sensor
from .counter_file import CounterFile

STUCK_AFTER_S = 60  # generous, since such a counter may move rarely
_REMEDY = "check --file-meter; the file has to begin with a number"


class EnergyFile:
    def __init__(self, spec: FileMeter) -> None:
        self.name = f"file/{spec.name}"
        self._counter = CounterFile(self.name, "other", "file", spec.path, _REMEDY, spec.scale, STUCK_AFTER_S)

    def read(self, now: float) -> Sample:
        sample = Sample()
        self._counter.record(now, self._counter.fetch(), sample)
        return sample


def file_meter(spec: FileMeter) -> Sensor:
    if spec.unit == "J":
        return EnergyFile(spec)
    # Reading such a file often calls the card's firmware, which is slow.
    source = Source(f"file/{spec.name}", "other", "file", _REMEDY)
    return Background(source, lambda: files.number(spec.path) * spec.scale)
