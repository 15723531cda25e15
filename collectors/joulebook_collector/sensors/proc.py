"""The whole node's CPU time and memory, from /proc."""

from __future__ import annotations

import os
import re

from .. import files
from ..reading import Host
from ..settings import Settings
from .base import GIB, Problem, Sample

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
        return Sample(host=Host(stat.count(b"\ncpu"), cpu_s, self._memory_used_gb()), problems=self._hidden())

    def _hidden(self) -> list[Problem]:
        """Process 1 always exists, so it shows whether other users' processes can be seen."""
        if files.text_or_empty(f"{self._proc}/1/cgroup"):
            return []
        if "hidepid=" not in files.text_or_empty(f"{self._proc}/mounts"):
            return []
        remedy = "give the collector CAP_SYS_PTRACE, as its systemd unit does, or the group in /proc's gid= option"
        return [Problem("hidepid hides the jobs' processes, so their GPU time and SLUID cgroups are not read", remedy)]

    def _memory_used_gb(self) -> float | None:
        try:
            found = _MEMORY.search(files.read(f"{self._proc}/meminfo"))
        except OSError:
            return None
        return round((int(found[1]) - int(found[2])) * 1024 / GIB, 3) if found else None
