"""NVIDIA Grace's CPU sockets, which have power rails in hwmon where others have RAPL."""

from __future__ import annotations

import re

from ..reading import Meter
from ..settings import Settings
from . import hwmon
from .base import Problem, Rescan, Sample

RAIL = re.compile(r"(.+) Power Socket (\d+)")


class Grace:
    name = "grace"

    def __init__(self, settings: Settings) -> None:
        self._root = settings.root
        self._meters: dict[str, hwmon.Polled] = {}
        self._notes: list[Problem] = []
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if not self._meters and self._rescan.due(now):
            self._scan()
        sample = Sample(notes=list(self._notes))
        for meter in self._meters.values():
            sample.add(meter.read(now))
        if any(label.startswith("Grace") for label in self._meters):
            # That rail has the memory's energy already, so the service must not estimate it as well.
            sample.meters.append(Meter("memory inside Grace", "memory", self.name, 0))
        return sample

    def _scan(self) -> None:
        rails = {(m[1], m[2]): paths for label, paths in hwmon.power_meters(self._root) if (m := RAIL.match(label))}
        self._notes = []
        for (rail, socket), paths in sorted(rails.items()):
            label = f"{rail} Power Socket {socket}"
            # CPU and SysIO lie inside Grace. Module contains Grace and the GPU, whose power NVML gives.
            if rail == "Grace" or (rail in ("CPU", "SysIO") and ("Grace", socket) not in rails):
                self._meters[label] = hwmon.Polled(label, "cpu", self.name)
                self._meters[label].paths = paths
            else:
                self._notes.append(Problem(f"{label} is left out, since it overlaps another meter", ""))
