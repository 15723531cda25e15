"""What each Slurm job holds and uses, from its cgroup (v1 or v2)."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from glob import escape, glob

from .. import files
from ..settings import Settings
from .base import GIB, RESCAN_S, Problem, Sample, Usage

_JOB = re.compile(r"job_(\d+)")
_SLUID = re.compile(r"s[0-9A-HJKMNP-TV-Z]{13}")
_STEPD = re.compile(rb"slurmstepd: \[(\d+)\.")
_V1_CPU = ("cpuacct", "cpu,cpuacct")
_V1_CONTROLLERS = ("freezer", "memory", "cpuset", *_V1_CPU)
_UNLIMITED = 2**60  # v1 spells "no limit" as a huge number


def _text(path: str) -> bytes:
    """Empty if the controller is off or the job has just ended."""
    try:
        return files.read(path).strip()
    except OSError:
        return b""


def _gib(text: bytes) -> float | None:
    return round(int(text) / GIB, 3) if text.isdigit() and int(text) < _UNLIMITED else None


@lru_cache(maxsize=1024)
def _count_cpus(cpuset: bytes) -> int:
    spans = (span.split(b"-") for span in cpuset.split(b",") if span)
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def _children(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
    except (FileNotFoundError, ProcessLookupError):
        return []


class SlurmCgroups:
    name = "slurm-cgroups"

    def __init__(self, settings: Settings) -> None:
        self._mount = str(settings.root / "sys/fs/cgroup")
        self._proc = str(settings.root / "proc")
        self._trees: list[tuple[str, str]] = []  # the v1 controller, or "" for v2, and the cgroup
        self._scanned = -math.inf
        self._sluids: dict[str, str] = {}  # cgroup to job id, oldest first

    def read(self, now: float) -> Sample:
        # Slurm makes its tree for the first job, so look each time until there is one.
        if not self._trees or now - self._scanned >= RESCAN_S:
            self._trees, self._scanned = list(self._scan()), now
        problems = []
        usage: dict[str, Usage] = {}
        sluids = []
        for controller, cgroup in self._candidates():
            name = cgroup.rpartition("/")[2]
            if job := _JOB.fullmatch(name):
                if job[1] not in usage:
                    usage[job[1]] = self._v1(cgroup) if controller else self._v2(cgroup)
            elif _SLUID.fullmatch(name) and not controller:
                sluids.append(cgroup)
            elif name != "system":
                remedy = "if it is a job, set CgroupJobIdPaths=yes in cgroup.conf; its CPU time is not read"
                problems.append(Problem(f"unknown cgroup layout: {cgroup}", remedy))
        # A requeued job may leave its earlier directory behind; the later one wins.
        for cgroup, job_id in self._identify(sluids).items():
            usage[job_id] = self._v2(cgroup)
        return Sample(usage=usage, problems=problems)

    def _scan(self) -> Iterator[tuple[str, str]]:
        mount = escape(self._mount)
        # No deeper: further down their own slice, users can make cgroups of any name.
        for depth in range(3):
            for path in glob(f"{mount}/{'*.slice/' * depth}*slurmstepd.scope"):
                yield "", path[len(self._mount) :]
        for controller in _V1_CONTROLLERS:
            for path in glob(f"{mount}/{controller}/slurm*"):
                yield controller, "/" + os.path.basename(path)

    def _candidates(self) -> Iterator[tuple[str, str]]:
        for controller, tree in self._trees:
            top = f"{self._mount}/{controller}{tree}"
            for name in _children(top):
                if controller and name.startswith("uid_"):
                    yield from ((controller, f"{tree}/{name}/{job}") for job in _children(f"{top}/{name}"))
                else:
                    yield controller, f"{tree}/{name}"

    def _identify(self, cgroups: list[str]) -> dict[str, str]:
        """A SLUID does not hold the job's id, but the title of its step daemon does."""
        present = set(cgroups)
        self._sluids = {cgroup: job_id for cgroup, job_id in self._sluids.items() if cgroup in present}
        for cgroup in present - self._sluids.keys():
            # Only Slurm's own processes are in step_*/slurm; the user's could take any title.
            for procs in glob(f"{escape(self._mount + cgroup)}/step_*/slurm/cgroup.procs"):
                for pid in _text(procs).split():
                    if title := _STEPD.match(_text(f"{self._proc}/{int(pid)}/cmdline")):
                        self._sluids[cgroup] = title[1].decode()
        return self._sluids

    def _v2(self, cgroup: str) -> Usage:
        path = self._mount + cgroup
        cpu_s = None
        with suppress(IndexError):
            cpu_s = int(_text(f"{path}/cpu.stat").partition(b"usage_usec")[2].split(None, 1)[0]) / 1e6
        # The job's own cpuset is empty unless Slurm constrains cores; the effective one never is.
        cpus = _count_cpus(_text(f"{path}/cpuset.cpus")) or None
        memory_gb = _gib(_text(f"{path}/memory.max"))
        return Usage(cgroup, cpus, memory_gb, cpu_s, _gib(_text(f"{path}/memory.current")))

    def _v1(self, cgroup: str) -> Usage:
        times = (_text(f"{self._mount}/{controller}{cgroup}/cpuacct.usage") for controller in _V1_CPU)
        cpu_s = next((int(ns) / 1e9 for ns in times if ns), None)
        # Here an unconstrained job inherits every CPU, so only a smaller set says anything.
        cpus = _count_cpus(_text(f"{self._mount}/cpuset{cgroup}/cpuset.cpus"))
        tree = cgroup.split("/")[1]
        constrained = 0 < cpus < _count_cpus(_text(f"{self._mount}/cpuset/{tree}/cpuset.cpus"))
        memory = f"{self._mount}/memory{cgroup}/memory"
        memory_gb, used_gb = _gib(_text(f"{memory}.limit_in_bytes")), _gib(_text(f"{memory}.usage_in_bytes"))
        return Usage(cgroup, cpus if constrained else None, memory_gb, cpu_s, used_gb)
