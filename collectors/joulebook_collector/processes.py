"""Finds the job that a process belongs to, by its cgroup and never by what it says of itself."""

from __future__ import annotations

from pathlib import Path

from . import files


class Processes:
    def __init__(self, root: Path) -> None:
        self._proc = str(root / "proc")
        self._cgroups: dict[int, bytes] = {}

    def owners(self, pids: set[int], jobs: dict[str, str]) -> dict[int, str | None]:
        """Map each pid to its job, or None for the system, given the job of each cgroup.

        A process that has ended is known from the call before; otherwise it is left out.
        """
        before, self._cgroups = self._cgroups, {}
        for pid in pids:
            try:
                self._cgroups[pid] = files.read(f"{self._proc}/{pid}/cgroup")
            except OSError:
                if pid in before:
                    self._cgroups[pid] = before[pid]
        return {pid: _owner(text, jobs) for pid, text in self._cgroups.items()}


def _owner(cgroups: bytes, jobs: dict[str, str]) -> str | None:
    for line in cgroups.decode(errors="replace").split("\n"):
        path = line.split(":", 2)[-1]
        while path:
            if path in jobs:
                return jobs[path]
            path = path.rpartition("/")[0]
    return None
