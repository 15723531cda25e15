"""The whole node's CPU time and memory, from /proc."""

from __future__ import annotations

import os
import re

from .. import files
from ..reading import Host
from ..settings import Settings
from .base import GIB, Sample

_MEMORY = re.compile(rb"MemTotal: +(\d+) kB.*?MemAvailable: +(\d+) kB", re.DOTALL)


class Proc:
    name = "proc"

    def __init__(self, settings: Settings) -> None:
        self._proc = str(settings.root / "proc")

    def read(self, now: float) -> Sample:
        with open(f"{self._proc}/stat", "rb") as file:
            stat = file.read()
        # Idle, iowait and steal are not work, and guest time is already inside user time.
        user, nice, system, _idle, _iowait, irq, softirq = map(int, stat.split(maxsplit=8)[1:8])
        cpu_s = (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")
        return Sample(host=Host(stat.count(b"\ncpu"), cpu_s, self._memory_used_gb()))

    def _memory_used_gb(self) -> float | None:
        try:
            found = _MEMORY.search(files.read(f"{self._proc}/meminfo"))
        except OSError:
            return None
        return round((int(found[1]) - int(found[2])) * 1024 / GIB, 3) if found else None
