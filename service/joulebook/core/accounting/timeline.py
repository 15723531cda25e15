"""Puts all of a node's batches on one grid of intervals, and turns their counters into rates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from joulebook.core.accounting.readings import NOT_READ, Batch, Sighting
from joulebook.core.accounting.units import SECOND, Bools, Floats, Ints

# The most (series, interval) values that one call lays out, which keeps it within a few hundred MB.
MAX_VALUES = 8_000_000


@dataclass(frozen=True)
class SetAside:
    """Energy that a meter claimed and that the node cannot have drawn."""

    meter: str
    start: int
    end: int
    energy_j: float


@dataclass(frozen=True)
class Track:
    """One meter in each interval."""

    watts: Floats  # NaN where it was not read
    listed: Bools  # the collector knew of the meter, even if it could not read it
    source: str | None


@dataclass(frozen=True)
class Seen:
    """A sighting from `start` to `end`. Its arrays begin at interval `offset`; NaN is "not read"."""

    sighting: Sighting
    start: int
    end: int
    offset: int
    cpu_share: float | None
    cpu_use: Floats | None  # as a fraction of the node's CPUs
    memory_use: Floats | None
    gpu_use: dict[str, Floats]


@dataclass(frozen=True)
class Timeline:
    edges: Ints
    meters: dict[str, dict[str, Track]]  # by kind, then id
    cpu_use: Floats
    memory_use: Floats
    jobs: dict[str, list[Seen]]
    set_aside: list[SetAside]


class _Rises(NamedTuple):
    """For each series and each step between a batch's instants, how the counter rose from the last value that was read
    to the next. `since` and `length` have a single row if all values were read."""

    since: Ints
    length: Ints
    rise: Floats  # NaN if no value was read before the step, or none after it


def lay_out(batches: Sequence[Batch], cuts: Ints, cores: int, limit_w: float) -> Timeline:
    """Build the timeline from `cuts[0]` to `cuts[-1]`. Where batches overlap, the later one in the list wins."""
    edges = distinct(np.concatenate([cuts, *(batch.t for batch in batches)]).clip(cuts[0], cuts[-1]))
    size = len(edges) - 1
    line = Timeline(edges, defaultdict(dict), np.full(size, np.nan), np.full(size, np.nan), {}, [])
    room = MAX_VALUES - size * len({(meter.kind, meter.id) for batch in batches for meter in batch.layout.meters})
    for batch in batches:
        first, last = (int(i) for i in np.searchsorted(edges, batch.t[[0, -1]].clip(cuts[0], cuts[-1])))
        span, layout = slice(first, last), batch.layout
        if (room := room - len(batch.values) * (last - first)) < 0:
            raise OverflowError("more meters and readings than a node has")
        rises = _rises(batch.t, batch.values)
        jumps = _remove_jumps(batch, rises, limit_w)
        step = batch.t.searchsorted(edges[first:last], "right") - 1  # the batch's step that contains each interval
        rates, gauges = _counter_rates(rises, step, edges[first : last + 1]), _gauge_levels(batch, step)
        line.set_aside.extend(jump for jump in jumps if cuts[0] <= jump.start < cuts[-1])
        for meter in layout.meters:
            tracks = line.meters[meter.kind]
            if meter.id not in tracks:
                tracks[meter.id] = Track(np.full(size, np.nan), np.zeros(size, bool), meter.source)
            overlay(tracks[meter.id].watts[span], rates[meter.row])
            tracks[meter.id].listed[span] = True
        cpus = layout.cpus or cores
        if layout.cpu_row:
            overlay(line.cpu_use[span], rates[layout.cpu_row] / cpus)
        if layout.memory_row:
            overlay(line.memory_use[span], gauges[layout.memory_row])
        for job in layout.jobs:
            seen = Seen(
                job,
                start=max(int(batch.t[0]), job.start or 0),
                end=min(int(batch.t[-1]), job.end or int(batch.t[-1])),
                offset=first,
                cpu_share=job.cpus / cpus if job.cpus else None,
                cpu_use=rates[job.cpu_row] / cpus if job.cpu_row else None,
                memory_use=gauges[job.memory_row] if job.memory_row else None,
                gpu_use={gpu: rates[row] for gpu, row in job.gpu_rows.items()},
            )
            line.jobs.setdefault(job.job, []).append(seen)
    return line


def distinct(times: Ints) -> Ints:
    """The same as `np.unique`, but quick for times that are mostly in order already."""
    times = np.sort(times, kind="stable")
    return times.compress(np.concatenate([[True], times[1:] != times[:-1]]))


def overlay(target: Floats, values: Floats) -> None:
    """Copy the values that are not NaN."""
    np.copyto(target, values, where=~np.isnan(values))


def _remove_jumps(batch: Batch, rises: _Rises, limit_w: float) -> list[SetAside]:
    """Mark as not read each rise of a meter that the node cannot have drawn, and return those rises."""
    since, length, rise = rises
    # The second of slack is for counters that move in ticks, read a few ms apart.
    absurd = rise > limit_w * (length + SECOND)
    jumps = []
    if absurd.any():
        starts, ends = np.broadcast_to(since, rise.shape), np.broadcast_to(since + length, rise.shape)
        for meter in batch.layout.meters:
            row = meter.row
            for start in np.unique(starts[row, absurd[row]]).tolist():
                i = np.searchsorted(batch.t, start)
                jumps.append(SetAside(meter.id, start, int(ends[row, i]), rise[row, i] / 1000))
            rise[row, absurd[row]] = np.nan
    return jumps


def _counter_rates(rises: _Rises, step: Ints, edges: Ints) -> Floats:
    """Each counter's rise per ms in each interval."""
    since, length, rise = (values.take(step, axis=1) for values in rises)
    # Rounding the running total, not the parts, makes the parts add up to the counter exactly.
    at_start, at_end = (np.rint(rise * ((t - since) / length)) for t in (edges[:-1], edges[1:]))
    rates: Floats = (at_end - at_start) / (edges[1:] - edges[:-1])
    return rates


def _gauge_levels(batch: Batch, step: Ints) -> dict[int, Floats]:
    """By row, each gauge's level in each interval: the value that was read at the end of the step."""
    levels = {row: batch.values[row, step + 1] for row in batch.layout.gauge_rows}
    return {row: np.where(level == NOT_READ, np.nan, level / 1000) for row, level in levels.items()}


def _rises(t: Ints, values: Ints) -> _Rises:
    read, count = values != NOT_READ, len(t)
    if read.all():
        return _Rises(t[None, :-1], (t[1:] - t[:-1])[None], (values[:, 1:] - values[:, :-1]).astype(float))
    before = np.maximum.accumulate(np.where(read, np.arange(count), -1), axis=1)[:, :-1]
    after = np.minimum.accumulate(np.where(read, np.arange(count), count)[:, ::-1], axis=1)[:, -2::-1]
    known = (before >= 0) & (after < count)
    before, after = np.where(known, before, 0), np.where(known, after, 1)
    rows = np.arange(len(values))[:, None]
    return _Rises(t[before], t[after] - t[before], np.where(known, values[rows, after] - values[rows, before], np.nan))
