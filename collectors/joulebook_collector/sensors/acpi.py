"""The node's power from ACPI's meter. The firmware usually asks the BMC for it, so it is slow."""

from __future__ import annotations

from ..settings import Settings
from . import hwmon
from .background import Background, Source
from .base import Problem, Rescan, Sample
from .grace import RAIL

_REMEDY = "modprobe acpi_ipmi; if the firmware has no power sensor, leave acpi out of --node-meters"


class Acpi:
    name = "acpi"

    def __init__(self, settings: Settings) -> None:
        self._root = settings.root
        self._meter = Background(Source(self.name, "node", self.name, _REMEDY), lambda: hwmon.power_w(self._paths))
        self._paths: list[str] = []
        self._count = 0
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if not self._paths and self._rescan.due(now):
            found = [paths for label, paths in hwmon.power_meters(self._root) if paths and not RAIL.match(label)]
            self._paths, self._count = found[0] if len(found) == 1 else [], len(found)
        if self._count > 1:
            what = f"{self._count} ACPI meters are left out, since nothing says which is the whole node"
            return Sample(notes=[Problem(what, "use IPMI or Redfish for the total")])
        return self._meter.read(now) if self._paths else Sample()
