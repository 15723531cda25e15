"""Who held what on a node in each interval: the scheduler's records, sharpened by the collector's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from joulebook.core.accounting.model import Model
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.timeline import Seen, Timeline, distinct, paint
from joulebook.core.accounting.units import FOREVER, SECOND, Bools, Floats, Ints

# Slurm logs whole seconds on its own clock; a hook tells the same moment on the clock of the readings.
# MUNGE bears five minutes between the two, so a hook further from the logged time is not believed.
HOOK_SLACK = 360 * SECOND
# How far from an hour a fact can bear on it: by its hook, and by a rival for that hook.
REACH = 3 * HOOK_SLACK
# The most (holder, interval, card) values that one call works on, which keeps it within a few hundred MB.
MAX_ELEMENTS = 2_000_000
MAX_CARD_ELEMENTS = 16_000_000


@dataclass(frozen=True)
class Holder:
    """A run on one of its nodes, with an even part of what it holds. `run` is None with no record."""

    run: int | None
    job: str
    start: int
    end: int
    final: bool
    cpu: float
    memory: float
    gpus: float = 0  # in cards
    model: Model | None = None  # by default, the machine's ratings
    cpu_use: float | None = None  # of the share held, over the whole run
    duty: float = 1  # the part of its time in which it was not suspended
    alone: bool = True  # it has no other node, so its even part is its true part
    exclusive: bool = False
    first: bool = True  # of its run's segments; no hook runs at a resize
    last: bool = True


@dataclass(frozen=True)
class Holdings:
    """One element for each holder in each interval of `edges` that it touches."""

    edges: Ints
    coarse: Ints  # for each of those intervals, the timeline's interval that contains it
    holder: Ints
    interval: Ints
    logged: Bools  # inside the scheduler's times
    active: Floats  # the holder's duty inside the hooks' times, else 0
    cpu: Floats
    memory: Floats
    cpu_use: Floats
    memory_use: Floats
    located: Bools  # it is known which cards are held
    gpus: dict[str, Floats] = field(default_factory=dict)
    gpu_use: dict[str, Floats] = field(default_factory=dict)


def unrecorded(
    line: Timeline, holders: Sequence[Holder], last_end: Mapping[str, int]
) -> list[tuple[Holder, list[Seen]]]:
    """The jobs that the collector saw and the scheduler has not told us of."""
    running = {h.job: h.start for h in holders if h.end == FOREVER}
    taken = {start for start, _ in _hook_times(line, holders)}
    found = []
    for job, seen in sorted(line.jobs.items()):
        if job in last_end:  # only a new prolog tells another attempt from a cgroup left behind
            seen = [s for s in seen if (s.sighting.start or 0) > last_end[job] and s.sighting.start not in taken]
        if seen:
            start, end = min(s.start for s in seen), min(max(s.end for s in seen), running.get(job, FOREVER))
            if start < end:
                found.append((Holder(None, job, start, end, False, 0, 0, alone=False), seen))
    return found


def hold(line: Timeline, holders: Sequence[tuple[Holder, list[Seen]]], machine: Machine) -> Holdings:
    """Those with a record come first."""
    recorded = _hook_times(line, [h for h, _ in holders if h.run is not None])
    hooked = recorded + [(h.start, h.end) for h, _ in holders[len(recorded) :]]
    times = np.array([(h.start, h.end, *hooks) for (h, _), hooks in zip(holders, hooked, strict=True)], np.int64)
    times = times.reshape(-1, 4).clip(line.edges[0], line.edges[-1])
    edges = distinct(np.concatenate([line.edges, times.ravel()]))
    at = np.searchsorted(edges, times)
    first = at.min(axis=1)
    counts = at.max(axis=1) - first
    cards = {gpu for _, seen in holders for s in seen for gpu in s.sighting.gpus or s.gpu_use} | line.meters[
        "gpu"
    ].keys()
    if counts.sum() > MAX_ELEMENTS or counts.sum() * len(cards) > MAX_CARD_ELEMENTS:
        raise OverflowError("more jobs, readings and GPUs than a node has")
    offsets = np.cumsum(counts) - counts
    holder = np.repeat(np.arange(len(holders)), counts)
    interval = np.arange(len(holder)) + (first - offsets)[holder]

    def each(values: list[float]) -> Floats:
        return np.array(values, float)[holder]

    def inside(start: Ints, end: Ints) -> Bools:
        return np.asarray((start[holder] <= interval) & (interval < end[holder]))

    held = Holdings(
        edges,
        coarse=np.searchsorted(line.edges, edges[:-1], "right") - 1,
        holder=holder,
        interval=interval,
        logged=inside(at[:, 0], at[:, 1]),
        active=inside(at[:, 2], at[:, 3]) * each([h.duty for h, _ in holders]),
        cpu=each([h.cpu for h, _ in holders]),
        memory=each([h.memory for h, _ in holders]),
        cpu_use=np.full(len(holder), np.nan),
        memory_use=np.full(len(holder), np.nan),
        located=np.zeros(len(holder), bool),
    )
    for (h, sightings), offset, begin, count in zip(holders, offsets, first, counts, strict=True):
        for seen in sightings:
            a, b = np.searchsorted(edges[begin : begin + count], [seen.start, seen.end])
            if a < b:
                _sharpen(held, slice(offset + a, offset + b), h, seen, machine)
    return held


def _hook_times(line: Timeline, holders: Sequence[Holder]) -> list[tuple[int, int]]:
    """Each holder's start and end: its hooks' where it has them, else the log's."""
    attempts: dict[str, list[Holder]] = {}
    for holder in holders:
        attempts.setdefault(holder.job, []).append(holder)

    def nearest(holder: Holder, edge: str) -> int:
        logged: int = getattr(holder, edge)
        marks = {getattr(seen.sighting, edge) for seen in line.jobs.get(holder.job, ())} - {None}
        mark: int = min(marks, key=lambda mark: (abs(mark - logged), mark), default=logged)
        # Another attempt of the job may be nearer to it still.
        best = min(abs(mark - getattr(other, edge)) for other in attempts[holder.job])
        return mark if abs(mark - logged) <= min(best, HOOK_SLACK) else logged

    def times(h: Holder) -> tuple[int, int]:
        seen = h.job in line.jobs
        start = nearest(h, "start") if seen and h.first else h.start
        return start, max(start, nearest(h, "end") if seen and h.last else h.end)

    return [times(h) for h in holders]


def _sharpen(held: Holdings, span: slice, holder: Holder, seen: Seen, machine: Machine) -> None:
    """Write one sighting over a holder's elements."""
    job, size = seen.sighting, len(held.holder)
    index = held.coarse[held.interval[span]] - seen.offset
    if seen.cpu_use is not None:
        paint(held.cpu_use[span], seen.cpu_use[index])
    if seen.memory_use is not None:
        paint(held.memory_use[span], seen.memory_use[index])
    if holder.exclusive:
        return
    if not holder.alone:  # the log does not say how a job is spread over its nodes
        if seen.cpu_share:
            held.cpu[span] = min(seen.cpu_share, 1)
        if job.memory_gb and machine.memory_gb:
            held.memory[span] = min(job.memory_gb / machine.memory_gb, 1)
    if holder.run is None and seen.cpu_use is not None and job.start is None:
        held.active[span] = ~np.isnan(held.cpu_use[span])  # with no hook, it was there while it was read
    if job.gpus or (job.gpus is not None and not (holder.alone and holder.gpus)):
        held.located[span], cards = True, job.gpus
    else:  # with no hook to name them, the cards that it has computed on are some of those that it holds
        cards = dict.fromkeys(seen.gpu_use if holder.gpus >= 1 else (), 1.0)
    for gpu, share in cards.items():
        if gpu not in held.gpus:
            held.gpus[gpu], held.gpu_use[gpu] = np.zeros(size), np.full(size, np.nan)
        held.gpus[gpu][span] = share
        if gpu in seen.gpu_use:
            paint(held.gpu_use[gpu][span], seen.gpu_use[gpu][index])
