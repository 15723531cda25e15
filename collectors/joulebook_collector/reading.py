"""The state of the node at one instant. None always means "not read"."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Literal, NamedTuple

Kind = Literal["gpu", "cpu", "memory", "other", "node"]


class Meter(NamedTuple):
    id: str
    kind: Kind
    source: str
    energy_j: float | None  # cumulative; it need not start at 0
    epoch: int = 0  # changes when the energy since the last value is unknown


class Host(NamedTuple):
    cpus: int
    cpu_s: float
    memory_used_gb: float | None


class Job(NamedTuple):
    id: str
    attempt: int | None = None
    start: float | None = None
    end: float | None = None
    cpus: int | None = None
    memory_gb: float | None = None
    gpus: dict[str, float] | None = None  # the share held of each card
    cpu_s: float | None = None
    memory_used_gb: float | None = None
    gpu_s: dict[str, float] | None = None


class Reading(NamedTuple):
    t: float
    elapsed_s: float | None  # real time since the reading before; None if it does not continue from one
    meters: list[Meter]
    host: Host | None
    jobs: list[Job]

    def moved(self, move: Callable[[float], float]) -> Reading:
        jobs = [job._replace(start=job.start and move(job.start), end=job.end and move(job.end)) for job in self.jobs]
        return self._replace(t=move(self.t), jobs=jobs)

    def encode(self) -> bytes:
        return json.dumps(self, separators=(",", ":"), check_circular=False).encode()

    @classmethod
    def decode(cls, line: bytes) -> Reading:
        t, elapsed_s, meters, host, jobs = json.loads(line)
        return cls(t, elapsed_s, [Meter(*m) for m in meters], host and Host(*host), [Job(*j) for j in jobs])
