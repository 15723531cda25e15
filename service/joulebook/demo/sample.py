"""A week at an invented site, sent in by the same doors as a real one's."""

import json
import math
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from joulebook import clock
from joulebook.access.caller import operator
from joulebook.core.units import DAY, HOUR, SECOND
from joulebook.db.database import Database
from joulebook.grid import store as grid
from joulebook.ledger.grants import GrantRequest, grant
from joulebook.ledger.settle import settle
from joulebook.readings import store as readings
from joulebook.runs import store as runs
from joulebook.runs.records import Records
from joulebook.sites.apply import ApplyRequest, apply

LIVE_CLUSTER, LIVE_NODE = "live", "this-machine"
PEOPLE = {"ada": "climate", "ben": "climate", "chloe": "genomics", "dev": "materials", "eve": "vision"}
MINUTE = 60 * SECOND


@dataclass(frozen=True)
class _Job:
    id: str
    user: str
    node: str
    card: int | None
    cores: int
    start: int
    end: int
    use: float


def create(db: Database) -> str:
    """Fill the database, and return the id of a job worth explaining."""
    caller, now = operator(), clock.now() // MINUTE * MINUTE
    start = (now - 7 * DAY) // HOUR * HOUR
    site = files(__package__).joinpath("site.toml").read_text().replace("{cores}", str(os.cpu_count()))
    apply(db, caller, ApplyRequest(toml=site))
    for project in sorted(set(PEOPLE.values())):
        first = clock.moment(start - DAY).date()
        grant(db, caller, GrantRequest(project=project, amount=1000, unit="EBA-kWh", since=first))
    grid.receive(db, caller, grid.Values.model_validate({"zone": "GB", "values": list(_intensities(start, now))}))
    jobs = list(_jobs(start, now))
    bodies = (json.dumps(_batch(node, jobs, start, now)).encode() for node in ("gpu1", "gpu2"))
    readings.save(db, [(caller, readings.prepare(caller, "sample", body)) for body in bodies])
    runs.receive(db, caller, Records.model_validate({"cluster": "sample", "runs": [_record(job) for job in jobs]}))
    settle(db)
    return max((job for job in jobs if job.card is not None), key=lambda job: job.end).id


def _intensities(start: int, end: int) -> Iterator[dict[str, Any]]:
    for t in range(start, end + DAY, HOUR):
        daily, weather = math.cos((t / HOUR - 18) * math.tau / 24), math.sin(t / DAY)
        value = round(170 + 50 * daily + 60 * weather)
        yield {
            "start": clock.iso(t),
            "end": clock.iso(t + HOUR),
            "g_per_kwh": value,
            "source": "generated sample",
        }


def _jobs(start: int, end: int) -> Iterator[_Job]:
    """One after another on each GPU, and on each CPU node."""
    rng, number = random.Random(1), 1000
    lanes = [(f"gpu{n}", card) for n in (1, 2) for card in range(4)] + [(f"cpu{n}", None) for n in range(1, 9)]
    for node, card in lanes:
        t = start
        while (ends := (begins := t + rng.randint(1, 120) * MINUTE) + rng.randint(10, 600) * MINUTE) < end:
            user = rng.choice(["ada", "ben", "chloe", "dev"] if card is None else ["eve", "eve", "dev", "ada"])
            cores = rng.choice([32, 64, 128, 128] if card is None else [4, 8, 16])
            number, t = number + 1, ends
            yield _Job(str(number), user, node, card, cores, begins, ends, use=rng.uniform(0.3, 1))


def _record(job: _Job) -> dict[str, Any]:
    """The CPU nodes have no collector: the log reports whole nodes' energy, and the rest is estimated."""
    seconds = (job.end - job.start) / SECOND
    return {
        "job_id": job.id,
        "user": job.user,
        "project": PEOPLE[job.user],
        "partition": job.node[:3],
        "nodes": job.node,
        "state": "COMPLETED",
        "cores": job.cores,
        "gpus": int(job.card is not None),
        "start": clock.iso(job.start),
        "end": clock.iso(job.end),
        "cpu_s": job.cores * job.use * seconds,
        "energy_j": (210 + 380 * job.use) * seconds if job.cores == 128 else None,
    }


def _batch(node: str, jobs: list[_Job], start: int, end: int) -> dict[str, Any]:
    """A GPU node's week, read every ten minutes and whenever a job starts or ends."""
    jobs = [job for job in jobs if job.node == node]
    t = np.unique([*range(start, end, 10 * MINUTE), end, *(t for job in jobs for t in (job.start, job.end))])
    busy = {job: job.use * (t.clip(job.start, job.end) - job.start) / SECOND for job in jobs}
    seconds = (t - start) / SECOND
    cpu_s = 0.2 * seconds + sum(job.cores * used for job, used in busy.items())
    cards = [55 * seconds + 330 * sum(used for job, used in busy.items() if job.card == card) for card in range(4)]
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
            {"id": job.id, "gpus": [f"GPU-{node}-{job.card}"], "cpu_s": (job.cores * used).tolist()}
            for job, used in busy.items()
        ],
    }
