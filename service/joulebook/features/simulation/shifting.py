"""Where and when a job expects to do best, by the forecast alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import DAY, HOUR, Floats, Ints
from joulebook.core.planning.forecast import outlook
from joulebook.features.simulation.hosts import Host
from joulebook.features.simulation.jobs import Jobs, Rate

HORIZON = 7 * DAY  # a longer job is judged by its first week
CELLS_AT_ONCE = 250_000
BEST_HOURS = 5  # later starts that are tried on each machine, besides starting at once


class Options(NamedTuple):
    """A row for each job, best first. A machine of -1 ends the row."""

    machine: NDArray[np.int16]
    hour: NDArray[np.int16]  # clock hours after the hour of submission; 0 means at once


def options(hosts: list[Host], jobs: Jobs, rate: Rate, slack: int, latest: Ints | None = None) -> Options:
    """A job may start when it is submitted, or on the hour within `slack`.

    `latest` has, for each machine and job, the last start that keeps its deadline.
    """
    span = int(jobs.submit[0]), int(jobs.submit[-1])
    supplies = [host.supply(*span) for host in hosts]
    hours = np.arange(-(-slack // HOUR) + 1)
    found = []
    for part in _parts(jobs.submit, CELLS_AT_ONCE // max(len(hours), len(hosts))):
        submit, kind = jobs.submit[part, None], jobs.kind[part]
        start = np.maximum(submit, (submit // HOUR + hours) * HOUR)
        scores, chosen = [], []
        for row, supply in enumerate(supplies):
            length = jobs.kinds.elapsed[row, kind, None].clip(1, HORIZON).astype(np.int64)
            score = rate.fixed[row, kind, None] + np.zeros(start.shape)
            for weight, signal in ((rate.per_g, supply.intensity), (rate.per_price, supply.price)):
                if weight[row].any():
                    score += weight[row, kind, None] * _expected_mean(signal.steps, start, length)
            last = submit + slack if latest is None else np.minimum(submit + slack, latest[row, part, None])
            # Round as the ledger does, so that no job waits for a saving that is only a rounding error.
            score = np.where(start <= last, score.round(), np.inf)
            best = np.c_[np.zeros(len(kind), int), score[:, 1:].argsort(axis=1, kind="stable")[:, :BEST_HOURS] + 1]
            scores.append(np.take_along_axis(score, best, 1))
            chosen.append(best)
        found.append(_ranked(np.hstack(scores), np.hstack(chosen), len(hosts)))
    return Options(*map(np.concatenate, zip(*found, strict=True)))


def _parts(submit: Ints, size: int) -> Iterator[slice]:
    """Cut the jobs into parts that are small and short enough for their forecasts to fit in memory."""
    first = 0
    while first < len(submit):
        last = min(first + size, int(submit.searchsorted(submit[first] + 100 * DAY)))
        yield slice(first, last)
        first = last


def _expected_mean(past: Steps, start: Ints, length: Ints) -> Floats:
    """The mean over each span, by the forecast that was made when the hour of submission began."""
    issued, row = np.unique(start[:, 0] // HOUR * HOUR, return_inverse=True)
    begin = start - issued[row, None]
    level = outlook(past, issued, int((begin + length).max()) // HOUR + 1)
    # Subtract each row's first level, so that a flat forecast is exactly flat.
    above = level - level[:, :1]
    before = (above.cumsum(axis=1) - above) * HOUR

    def area(until: Ints) -> Floats:
        hour, within = np.divmod(until, HOUR)
        at = hour + row[:, None] * level.shape[1]
        return before.take(at) + above.take(at) * within  # type: ignore[no-any-return]

    return level[row, :1] + (area(begin + length) - area(begin)) / length


def _ranked(score: Floats, hour: Ints, hosts: int) -> Options:
    """Ties go to the earlier start, then the earlier machine."""
    order = np.lexsort((hour, score), axis=1)
    machine = np.where(np.take_along_axis(score, order, 1) < np.inf, order // (score.shape[1] // hosts), -1)
    return Options(machine.astype(np.int16), np.take_along_axis(hour, order, 1).astype(np.int16))
