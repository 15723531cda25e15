"""The invented site's jobs, and what its meters and its scheduler would say of them."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import HOUR, SECOND, Floats, Ints
from joulebook.support import clock

MINUTE = 60 * SECOND
GPU_NODES = ["gpu1", "gpu2"]
# Watts for a whole node: idle, and above idle with every core busy.
CPU_NODES = {f"cpu{n}": (210, 380) for n in range(1, 7)} | {f"eco{n}": (130, 270) for n in range(1, 3)}
# What people run: user, project, name, cores, memory in GB, and usual hours.
CPU_WORK = [
    ("ada", "climate", "ensemble", 128, 256, 9),
    ("ada", "climate", "regrid", 32, 64, 2),
    ("ada", "materials", "phonons", 64, 128, 5),
    ("ben", "climate", "ocean-spinup", 128, 256, 13),
    ("chloe", "genomics", "align", 64, 128, 4),
    ("chloe", "genomics", "assemble", 128, 256, 11),
    ("dev", "materials", "relax", 128, 256, 7),
]
GPU_WORK = [
    ("ada", "climate", "downscale", 16, 128, 8),
    ("dev", "materials", "melt", 8, 32, 10),
    ("eve", "vision", "pretrain", 16, 128, 13),
    ("eve", "vision", "evaluate", 4, 64, 2),
]


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    user: str
    project: str
    state: str
    node: str
    card: int | None
    cores: int
    memory_gb: int
    start: int
    end: int
    use: float
    gpu_use: float


def jobs(start: int, end: int) -> list[Job]:
    """Invent jobs that run back to back on each GPU and CPU node. Some fail, and some hardly use what they hold."""
    rng, found = random.Random(1), []
    lanes = [(node, card) for node in GPU_NODES for card in range(4)] + [(node, None) for node in CPU_NODES]
    for node, card in lanes:
        t = start
        while (t := t + _wait(rng, t)) < end:
            user, project, name, cores, memory_gb, hours = rng.choice(CPU_WORK if card is None else GPU_WORK)
            state, share = rng.choices(
                [(State.COMPLETED, rng.uniform(0.85, 1.15)), (State.FAILED, rng.random())], [95, 5]
            )[0]
            use, gpu_use = (rng.uniform(*rng.choices([(0.7, 1), low], [85, 15])[0]) for low in ((0.1, 0.4), (0, 0.01)))
            ends = t + math.ceil(hours * 60 * share) * MINUTE
            state = state if ends < end else State.RUNNING
            found.append(Job("", name, user, project, state, node, card, cores, memory_gb, t, ends, use, gpu_use))
            t = ends
    return [replace(job, id=str(number)) for number, job in enumerate(sorted(found, key=lambda job: job.start), 1001)]


def _wait(rng: random.Random, t: int) -> int:
    return rng.randint(1, 900 if clock.moment(t).weekday() > 4 else 150) * MINUTE


def record(job: Job) -> dict[str, Any]:
    """A job's record. CPU nodes have no collector, so only a job that fills one has its energy reported."""
    seconds, (idle_w, busy_w) = (job.end - job.start) / SECOND, CPU_NODES.get(job.node, (0, 0))
    asked = {
        "job_id": job.id,
        "name": job.name,
        "user": job.user,
        "project": job.project,
        "partition": job.node[:3],
        "nodes": job.node,
        "state": job.state,
        "cores": job.cores,
        "gpus": int(job.card is not None),
        "memory_gb": job.memory_gb,
        "start": clock.iso(job.start),
        "time_limit_s": 16 * 3600,
    }
    if job.state == State.RUNNING:
        return asked
    return asked | {
        "end": clock.iso(job.end),
        "cpu_s": job.cores * job.use * seconds,
        "energy_j": (idle_w + busy_w * job.use) * seconds if job.cores == 128 else None,
    }


def batches(node: str, all_jobs: list[Job], start: int, end: int) -> Iterator[dict[str, Any]]:
    """A GPU node's readings, a day at a time: every ten minutes, and whenever a job starts or ends."""
    for first in range(start, end, 24 * HOUR):
        last = min(first + 24 * HOUR, end)
        here = [job for job in all_jobs if job.node == node and job.start < last and job.end > first]
        edges = [t for job in here for t in (job.start, job.end) if first < t < last]
        yield _batch(node, here, np.unique([*range(first, last, 10 * MINUTE), last, *edges]))


def _batch(node: str, here: list[Job], t: Ints) -> dict[str, Any]:
    seconds = (t - t[0]) / SECOND
    ran = {job: (t.clip(job.start, job.end) - job.start) / SECOND for job in here}
    busy = {job: job.cores * job.use * (s - s[0]) for job, s in ran.items()}
    cpu_s = 0.2 * seconds + sum(busy.values())
    cards = [55 * seconds + sum(_gpu_j(job, s) for job, s in ran.items() if job.card == card) for card in range(4)]
    return {
        "node": node,
        "t": (t / SECOND).tolist(),
        "meters": [
            {"id": "bmc", "kind": "node", "energy_j": (160 * seconds + 5 * cpu_s + sum(cards)).tolist()},
            *({"id": f"GPU-{node}-{k}", "kind": "gpu", "energy_j": card.tolist()} for k, card in enumerate(cards)),
        ],
        "cpus": 64,
        "cpu_s": cpu_s.tolist(),
        "jobs": [
            {"id": job.id, "gpus": [f"GPU-{node}-{job.card}"], "cpu_s": used.tolist(), "memory_used_gb": [24] * len(t)}
            for job, used in busy.items()
        ],
    }


def _gpu_j(job: Job, seconds: Floats) -> Floats:
    """A card's energy above idle. It pauses for ten minutes in every ninety, while the job saves its state."""
    working = seconds - seconds // 5400 * 600 - (seconds % 5400).clip(0, 600)
    drawn: Floats = 330 * job.gpu_use * (working - working[0])
    return drawn
