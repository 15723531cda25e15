"""HPE Cray's counters. `energy` is the whole node, and contains all the others."""

from __future__ import annotations

import re
from collections import Counter

from .. import files
from ..reading import Kind
from ..settings import Settings
from .base import Problem, Rescan, Sample, Slot
from .counter_file import CounterFile

TRIES = 3
_KINDS: dict[str, Kind] = {"energy": "node", "cpu_energy": "cpu", "memory_energy": "memory", "accel_energy": "gpu"}
_ACCEL = re.compile(r"accel(\d+)_energy")
_REMEDY = "check the blade's controller; until then this energy is estimated"


class Cray:
    """Reads either the node's total or its parts, since each is preferred to a different set of sensors."""

    name = "cray"

    def __init__(self, settings: Settings, total: bool) -> None:
        self._dir, self._total, self._accels = settings.root / "sys/cray/pm_counters", total, settings.cray_accels
        self._counters: list[CounterFile] = []
        self._slots: list[Slot] = []
        self._problems: list[Problem] = []
        self._startup = ""
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if not self._counters and self._rescan.due(now):
            self._scan()
        sample = Sample(slots=self._slots, problems=list(self._problems))
        if not self._counters:
            return sample
        for _ in range(TRIES):  # read again if the counters were updated halfway
            freshness = files.text_or_empty(self._dir / "freshness")
            values = [counter.fetch() for counter in self._counters]
            if files.text_or_empty(self._dir / "freshness") == freshness:
                break
        before, self._startup = self._startup, files.text_or_empty(self._dir / "startup") or self._startup
        for counter, value in zip(self._counters, values):
            if before != self._startup:
                counter.energy.restart()
            counter.record(now, value, sample)
        return sample

    def _scan(self) -> None:
        kinds = {path.name: _KINDS.get(path.name) for path in self._dir.glob("*energy")}
        numbered = {int(match[1]): name for name in kinds if (match := _ACCEL.fullmatch(name))}
        if numbered:
            kinds["accel_energy"] = None  # their sum
        for name in numbered.values():
            kinds[name] = "gpu"
        self._counters = [
            CounterFile(f"cray/{name}", kind, self.name, str(self._dir / name), _REMEDY)
            for name, kind in sorted(kinds.items())
            if kind and (kind == "node") == self._total and self._is_fitted(name)
        ]
        present = {counter.id for counter in self._counters}
        cards = {number: f"cray/{name}" for number, name in (numbered or {0: "accel_energy"}).items()}
        if present.isdisjoint(cards.values()):
            return
        order = self._accels or sorted(cards)
        if cards.keys() >= set(order):
            dies = Counter(order)
            self._slots = [Slot(f"{cards[n]}/{index}", cards[n], 1 / dies[n]) for index, n in enumerate(order)]
        else:
            self._problems = [Problem("--cray-accels names a counter that is not there", f"choose of {sorted(cards)}")]

    def _is_fitted(self, name: str) -> bool:
        """A blade has files even for parts that it lacks, and those say 0."""
        return files.text_or_empty(self._dir / name).split()[:1] != ["0"]
