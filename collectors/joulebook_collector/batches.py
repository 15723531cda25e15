"""Turns readings into the batches of `POST /v1/readings`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

from .reading import Job, Meter, Reading

# These keep a batch within the service's limits of 32 days, 4,096 jobs and 16 MiB.
MAX_SPAN_S = 31 * 86400
MAX_JOBS = 4096
MAX_VALUES = 500_000
# The service also limits the work that a batch causes: jobs x (instants + 5-minute slots), and that times GPUs.
MAX_WORK = 1_000_000
MAX_GPU_WORK = 10_000_000
MAX_GPUS = 256
SLOT_S = 300


def batches(node: str, readings: Sequence[Reading]) -> Iterator[dict[str, Any]]:
    for part, restarted in _split(readings):
        if len(part) > 1:
            yield _batch(node, part, restarted)


def _counters(reading: Reading) -> dict[Hashable, tuple[float, int]]:
    """The value and epoch of every counter that was read."""
    found: dict[Hashable, tuple[float, int]] = {
        meter.id: (meter.energy_j, meter.epoch) for meter in reading.meters if meter.energy_j is not None
    }
    if reading.host:
        found["cpu_s",] = reading.host.cpu_s, reading.host.cpus
    for job in reading.jobs:
        if job.cpu_s is not None:
            found["cpu_s", job.id] = job.cpu_s, 0
        for card, busy_s in (job.gpu_s or {}).items():
            found["gpu_s", job.id, card] = busy_s, 0
    return found


def _runs(reading: Reading) -> dict[str, object]:
    """Each job's attempt and start, which tell its runs apart. A batch can list only one run of an id."""
    return {job.id: (job.attempt, job.start) for job in reading.jobs}


def _cards(reading: Reading) -> set[str]:
    held = {card for job in reading.jobs for card in (*(job.gpus or ()), *(job.gpu_s or ()))}
    return held | {meter.id for meter in reading.meters if meter.kind == "gpu"}


def _longest_span_s(instants: int, jobs: int, cards: int) -> float:
    work = min(MAX_WORK, MAX_GPU_WORK // max(cards, 1))
    return min(MAX_SPAN_S, (work // max(jobs, 1) - instants) * SLOT_S)


def _split(readings: Sequence[Reading]) -> Iterator[tuple[list[Reading], set[Hashable]]]:
    """Cut the readings into parts that each make one batch.

    A part ends when it is full, a counter restarts, or a job id is used again. The next part begins with the same
    reading, and comes with the counters that restarted, since their value in that reading must not be sent.
    """
    part: list[Reading] = []
    restarted: set[Hashable] = set()
    latest: dict[Hashable, tuple[float, int]] = {}
    runs: dict[str, object] = {}
    cards: set[str] = set()
    for reading in readings:
        counters = _counters(reading)
        broken = {
            key
            for key, (value, epoch) in counters.items()
            if (old := latest.get(key)) and (value < old[0] or epoch != old[1])
        }
        jobs, named = _runs(reading), _cards(reading)
        reused = {job_id for job_id, run in jobs.items() if runs.get(job_id, run) != run}
        if not part or reading.elapsed_s is None:
            yield part, restarted
            part, restarted, latest, runs, cards = [], set(), {}, {}, set()
        elif broken or reused or _is_full(part, reading, len(runs | jobs), len(cards | named), len(latest)):
            yield part, restarted
            last = part[-1]
            cards = _cards(last)
            longest_s = _longest_span_s(2, len(_runs(last) | jobs), len(cards | named))
            if reading.t - last.t > longest_s > 0:
                # The clock stepped further than a batch may span, so move the interval's start past the step.
                last = last._replace(t=round(reading.t - min(reading.elapsed_s + 0.001, longest_s), 3))
            last = last._replace(jobs=[job for job in last.jobs if job.id not in reused])
            part, restarted = [last], broken
            latest = {key: value for key, value in _counters(last).items() if key not in broken}
            runs = _runs(last)
        part.append(reading)
        latest.update(counters)
        runs.update(jobs)
        cards |= named
    yield part, restarted


def _is_full(part: list[Reading], reading: Reading, jobs: int, cards: int, counters: int) -> bool:
    return (
        reading.t - part[0].t > _longest_span_s(len(part) + 1, jobs, cards)
        or cards > MAX_GPUS
        or jobs > MAX_JOBS
        or (len(part) + 1) * (counters + jobs) > MAX_VALUES
    )


def _batch(node: str, part: list[Reading], restarted: set[Hashable]) -> dict[str, Any]:
    def counter(key: Hashable, values: Sequence[float | None]) -> list[float | None]:
        return _from_zero([None, *values[1:]] if key in restarted else values)

    meters: dict[str, list[Meter | None]] = {}
    jobs: dict[str, list[Job | None]] = {}
    for index, reading in enumerate(part):
        for meter in reading.meters:
            meters.setdefault(meter.id, [None] * len(part))[index] = meter
        for job in reading.jobs:
            if index or job.end is None:  # a job that ended at the first instant belongs to the batch before
                jobs.setdefault(job.id, [None] * len(part))[index] = job

    batch: dict[str, Any] = {"format": 1, "node": node, "t": [r.t for r in part], "meters": [], "jobs": []}
    for meter_id, row in meters.items():
        last = next(meter for meter in reversed(row) if meter)
        energy_j = counter(meter_id, [meter.energy_j if meter else None for meter in row])
        batch["meters"].append({"id": meter_id, "kind": last.kind, "source": last.source, "energy_j": energy_j})
    hosts = [reading.host for reading in part]
    batch["cpus"] = next((host.cpus for host in reversed(hosts) if host), None)
    batch["cpu_s"] = _unless_all_none(counter(("cpu_s",), [host.cpu_s if host else None for host in hosts]))
    batch["memory_used_gb"] = _unless_all_none([host.memory_used_gb if host else None for host in hosts])
    for job_id, states in jobs.items():
        busy = [job.gpu_s or {} if job else {} for job in states]
        entry = _job_facts(next(job for job in reversed(states) if job))
        # Earlier readings may have taken the job's GPU numbers for other cards.
        cards = [card for card in dict.fromkeys(chain(*busy)) if entry["gpus"] is None or card in entry["gpus"]]
        entry["cpu_s"] = _unless_all_none(counter(("cpu_s", job_id), [job.cpu_s if job else None for job in states]))
        entry["memory_used_gb"] = _unless_all_none([job.memory_used_gb if job else None for job in states])
        entry["gpu_s"] = {card: counter(("gpu_s", job_id, card), [b.get(card) for b in busy]) for card in cards} or None
        batch["jobs"].append(_without_none(entry))
    return _without_none(batch)


def _job_facts(job: Job) -> dict[str, Any]:
    return {
        "id": job.id,
        "attempt": job.attempt,
        "start": job.start,
        "end": job.end,
        "cpus": job.cpus,
        "memory_gb": job.memory_gb or None,
        "gpus": None if job.gpus is None else list(job.gpus),
        "gpu_shares": {card: share for card, share in (job.gpus or {}).items() if share < 1} or None,
    }


def _from_zero(values: Sequence[float | None]) -> list[float | None]:
    """Make a counter start at 0. Rounding comes first, so that its errors cancel from one batch to the next."""
    base = next((round(value * 1000) for value in values if value is not None), 0)
    return [None if value is None else (round(value * 1000) - base) / 1000 for value in values]


def _unless_all_none(values: list[float | None]) -> list[float | None] | None:
    return values if any(value is not None for value in values) else None


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
