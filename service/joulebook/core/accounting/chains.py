"""Joins consecutive batches into one. Attribution gets the same result from it, and faster."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from joulebook.core.accounting.readings import NOT_READ, Batch
from joulebook.core.accounting.units import Ints

# These limits keep joined counters within 64 bits.
MAX_LINKS = 2**12
MAX_JOINED_VALUE = 2**50


@dataclass(frozen=True)
class Chain:
    """Several batches as one. `joints` are the columns at which the original batches begin and end.

    A thinned chain has only its outer joints. It keeps its `digests`, so as to recognise a batch that is sent again.
    """

    batch: Batch
    joints: list[int]
    digests: list[int]
    thinned: bool = False

    @classmethod
    def of(cls, batch: Batch, digest: int) -> Self:
        return cls(batch, [0, batch.values.shape[1] - 1], [digest])

    @property
    def start(self) -> int:
        return self.batch.start

    @property
    def end(self) -> int:
        return self.batch.end

    def within(self, start: int, end: int) -> "Chain":
        """Keep only the batches that touch a span. The chain as a whole must touch it."""
        times = self.batch.t[self.joints].tolist()
        return self._links(max(bisect_left(times, start) - 1, 0), min(bisect_right(times, end), len(times) - 1))

    def unlinked(self) -> list["Chain"]:
        return [self._links(k, k + 1) for k in range(len(self.joints) - 1)]

    def _links(self, first: int, last: int) -> "Chain":
        if last - first == len(self.joints) - 1:
            return self
        joints = self.joints[first : last + 1]
        batch = Batch(self.batch.layout, self.batch.values[:, joints[0] : joints[-1] + 1])
        return Chain(batch, [joint - joints[0] for joint in joints], self.digests[first:last])


def link(chains: Iterable[Chain]) -> list[Chain]:
    """Drop repeated batches and join the rest. The result does not depend on how they arrived or were stored."""
    ordered = sorted(chains, key=lambda chain: chain.batch.end)
    pauses = [b.batch.start - a.batch.end for a, b in pairwise(ordered)]
    if min(pauses, default=0) < 0:
        single = {(c.end, c.start, c.digests[0]): c for chain in ordered for c in chain.unlinked()}
        ordered = [single[key] for key in sorted(single)]
        pauses = [b.start - a.end for a, b in pairwise(ordered)]
    if len(ordered) < 2:
        return ordered
    numbers = np.concatenate([chain.batch.values for chain in ordered], axis=None)
    all_ordinary = numbers.min() > NOT_READ and numbers.max() < MAX_JOINED_VALUE  # which saves looking at each joint
    groups = [[ordered[0]]]
    for (a, b), pause in zip(pairwise(ordered), pauses, strict=True):
        if not pause and len(groups[-1]) < MAX_LINKS and _alike(a, b) and (all_ordinary or _values_continue(a, b)):
            groups[-1].append(b)
        else:
            groups.append([b])
    return [_join(group) if len(group) > 1 else group[0] for group in groups]


def _alike(a: Chain, b: Chain) -> bool:
    if a.batch.layout.scraped:  # it stays alone, so that it is sharpened alike whichever others are loaded
        return False
    return not (a.thinned or b.thinned) and (a.batch.layout is b.batch.layout or a.batch.layout == b.batch.layout)


def _values_continue(a: Chain, b: Chain) -> bool:
    left, right = a.batch.values, b.batch.values
    meeting = left[:, -1].tolist() + right[:, 0].tolist()
    if min(meeting) == NOT_READ:  # a gap at the end of a batch is not bridged, as one inside it would be
        gaps = np.minimum(left[:, -1], right[:, 0]) == NOT_READ
        if max(left[gaps].max(), right[gaps].max()) != NOT_READ:
            return False
    return bool(max(meeting + right[:, -1].tolist()) < MAX_JOINED_VALUE)


def _join(chains: Sequence[Chain]) -> Chain:
    layout, tables = chains[0].batch.layout, [chain.batch.values for chain in chains]
    sizes = [table.shape[1] - 1 for table in tables]
    # Each batch may count from a zero of its own.
    shifts = np.array([a[:, -1] - b[:, 0] for a, b in pairwise(tables)]).cumsum(axis=0).T
    shifts[layout.gauge_rows] = 0
    later = np.concatenate([table[:, 1:] for table in tables[1:]], axis=1)
    later += shifts.repeat(sizes[1:], axis=1) * (later != NOT_READ)
    firsts = accumulate(sizes, initial=0)
    joints = [0, *(first + joint for chain, first in zip(chains, firsts, strict=False) for joint in chain.joints[1:])]
    digests = [digest for chain in chains for digest in chain.digests]
    return Chain(Batch(layout, np.concatenate([tables[0], later], axis=1)), joints, digests)


def turning_points(chain: Chain) -> Ints:
    """The instants that thinning must keep: when a hook ran, and when each series was first and last read."""
    t, read = chain.batch.t, chain.batch.values != NOT_READ
    hooks = [time for job in chain.batch.layout.jobs for time in (job.start, job.end) if time is not None]
    return np.concatenate([t[read.argmax(axis=1)], t[::-1][read[:, ::-1].argmax(axis=1)], np.array(hooks, np.int64)])


def thin(chain: Chain, marks: Ints) -> Chain:
    """Keep only each counter's interpolated value at the `marks`, and each gauge's mean between them."""
    if chain.thinned:
        return chain
    t, layout = chain.batch.t, chain.batch.layout
    kept = np.unique(np.concatenate([marks, turning_points(chain)]).clip(t[0], t[-1]))
    values, gauges = np.full((len(chain.batch.values), len(kept)), NOT_READ), layout.gauge_rows
    for row, series in enumerate(chain.batch.values):
        read = series != NOT_READ
        if row in gauges:
            weights = read[1:] * np.diff(t) * 1.0
            time, area = (np.diff(np.interp(kept, t, np.r_[0, w.cumsum()])) for w in (weights, weights * series[1:]))
            values[row, 1:][time > 0] = np.rint(area[time > 0] / time[time > 0]).clip(0, series.max())
        elif read.sum() > 1:
            when, counts = t[read], series[read]
            inside = (kept >= when[0]) & (kept <= when[-1])
            step = np.searchsorted(when[:-1], kept[inside], "right") - 1
            part = (kept[inside] - when[step]) / np.diff(when)[step]
            values[row, inside] = counts[step] + np.rint(np.diff(counts)[step] * part).astype(np.int64)
    return Chain(Batch(layout, values), [0, len(kept) - 1], chain.digests, thinned=True)
