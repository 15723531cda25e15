"""CPU and memory energy from the kernel's RAPL counters."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from .. import arithmetic, files
from ..reading import Meter
from ..settings import Settings
from .base import Problem, Rescan, Sample

DEAD_AFTER_S = 60


class Zone:
    """One counter, with its wraps removed."""

    def __init__(self, path: Path, name: str) -> None:
        self.id = f"{path.name}/{name}"
        self.kind: Literal["cpu", "memory"] = "memory" if name == "dram" else "cpu"
        self.file = str(path / "energy_uj")
        self.total_uj = 0
        self.epoch = 0
        self._last: tuple[int, float] | None = None
        self._zero_since = math.inf
        self._range_uj = 0
        with suppress(OSError, ValueError):
            self._range_uj = int(files.read_text(path / "max_energy_range_uj"))

    def update(self, now: float) -> None:
        raw_uj = int(files.read(self.file))
        # Virtual machines and some boards offer a zone that always says 0. Report it as not read.
        self._zero_since = math.inf if raw_uj else min(self._zero_since, now)
        if now - self._zero_since > DEAD_AFTER_S:
            self._last = None
            raise ValueError("it stays at 0")
        gain_uj = None if self._last is None else self._gain_uj(raw_uj - self._last[0], now - self._last[1])
        if gain_uj is None:
            self.epoch += 1
        else:
            self.total_uj += gain_uj
        self._last = raw_uj, now

    def _gain_uj(self, change_uj: int, elapsed_s: float) -> int | None:
        gain_uj, known = arithmetic.counter_gain(change_uj, self._range_uj, arithmetic.most_drawn_j(elapsed_s) * 1e6)
        return gain_uj if known else None


def _mirrors(zone: Zone, first: Zone) -> bool:
    """Whether two dies of a socket show one counter: then this one lies between two reads of the first."""
    try:
        before, value, after = (int(files.read(each.file)) for each in (first, zone, first))
    except (OSError, ValueError):
        return True  # as AMD's dies usually do
    return before <= value <= after or after < before  # after a wrap there is no telling


class Rapl:
    name = "rapl"

    def __init__(self, settings: Settings) -> None:
        self._cpuinfo = settings.root / "proc/cpuinfo"
        self._notes: list[Problem] = []
        self._powercap = settings.root / "sys/class/powercap"
        self._zones: list[Zone] = []
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if not self._zones and self._rescan.due(now):
            self._scan()
        sample = Sample(notes=self._notes)
        for zone in self._zones:
            energy_j = None
            try:
                zone.update(now)
                energy_j = zone.total_uj / 1e6
            except PermissionError:
                remedy = "run as root or with CAP_DAC_READ_SEARCH; the kernel hides RAPL from other users"
                sample.problems.append(Problem(f"may not read {zone.file}", remedy))
            except (OSError, ValueError) as error:
                remedy = "check that the firmware enables RAPL; until then this energy is estimated"
                sample.problems.append(Problem(f"cannot use {zone.file}: {error}", remedy))
            sample.meters.append(Meter(zone.id, zone.kind, self.name, energy_j, zone.epoch))
        return sample

    def _scan(self) -> None:
        # The MMIO zones show the same packages a second time.
        paths = sorted(self._powercap.glob("intel-rapl:*")) or sorted(self._powercap.glob("intel-rapl-mmio:*"))
        names = {path: files.read_text(path / "name") for path in paths}
        # Intel's dies have a counter each. AMD has one for the socket, which some kernels show under every die.
        may_mirror = "GenuineIntel" not in files.text_or_empty(self._cpuinfo)
        first_dies: dict[str, Zone] = {}
        for path, name in names.items():
            # Core and uncore lie inside a package, and psys contains the packages. DRAM lies outside.
            if not name.startswith(("package-", "dram")):
                continue
            zone = Zone(path, name)
            die = re.fullmatch(r"package-(\d+)-die-\d+", name)
            first = first_dies.setdefault(die[1], zone) if die else zone
            if may_mirror and first is not zone and _mirrors(zone, first):
                self._notes.append(Problem(f"{zone.id} is left out, since it repeats {first.id}", ""))
            else:
                self._zones.append(zone)
