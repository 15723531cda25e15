"""The paper's model: all jobs arrive at once, and each machine runs one at a time."""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import Floats, Ints
from joulebook.features.simulation.hosts import Host
from joulebook.features.simulation.jobs import Jobs, rate


def one_by_one(jobs: Jobs, machine: Ints) -> Floats:
    """How long each job waits for its machine."""
    elapsed, wait = jobs.kinds.elapsed[machine, jobs.kind], np.zeros(len(machine))
    for row in np.unique(machine):
        theirs = machine == row
        wait[theirs] = np.r_[0, elapsed[theirs].cumsum()[:-1]]
    return wait


def choose(policy: str, hosts: list[Host], jobs: Jobs, given: Ints, period: int) -> Ints:
    """Each job's machine under `greedy`, `eft` or `mixed`, which depend on the jobs before it.

    `given` is -1 for a job that chooses. The grid's values begin again after each `period`.
    """
    kinds, origin = jobs.kinds, int(jobs.submit[0])
    charge = rate(hosts, jobs)
    # Each choice changes when all later jobs start, so the jobs must choose one by one, in a loop.
    varying = [
        (weight.T.tolist(), [_Mean(getattr(s, signal).steps, origin, period) for s in supplies])
        for signal, weight in (("intensity", charge.per_g), ("price", charge.per_price))
        if weight.any() and policy != "eft"
        for supplies in [[h.supply(origin, origin + period + int(kinds.elapsed.max()) + 1) for h in hosts]]
    ]
    elapsed, fixed = kinds.elapsed.T.tolist(), charge.fixed.T.tolist()
    able = [column.nonzero()[0].tolist() for column in kinds.fits.T]
    cheapest, free = charge.fixed.argmin(axis=0).tolist(), [0.0] * len(hosts)

    def greedy(kind: int) -> int:
        if not varying:
            return cheapest[kind]  # type: ignore[no-any-return]
        best, lowest, ms = 0, np.inf, elapsed[kind]
        for row in able[kind]:
            amount = fixed[kind][row]
            for weight, means in varying:
                amount += weight[kind][row] * means[row].over(free[row], ms[row])
            if amount < lowest:
                best, lowest = row, amount
        return best

    def eft(kind: int) -> int:
        best, soonest, ms = 0, np.inf, elapsed[kind]
        for row in able[kind]:
            if free[row] + ms[row] < soonest:
                best, soonest = row, free[row] + ms[row]
        return best

    def mixed(kind: int) -> int:
        cheap, quick, ms = greedy(kind), eft(kind), elapsed[kind]
        return quick if 2 * (free[quick] + ms[quick]) <= free[cheap] + ms[cheap] else cheap

    policies: dict[str, Callable[[int], int]] = {"greedy": greedy, "eft": eft, "mixed": mixed}
    pick, chosen = policies[policy], []
    for kind, row in zip(jobs.kind.tolist(), given.tolist(), strict=True):
        chosen.append(row := pick(kind) if row < 0 else row)
        free[row] += elapsed[kind][row]
    return np.array(chosen)


class _Mean:
    """`Steps.mean` for a single span, given in ms from `origin`. With NumPy, overhead would take most of the time."""

    def __init__(self, steps: Steps, origin: int, period: int) -> None:
        edges = np.r_[origin, steps.edges[steps.edges > origin]]
        values = steps.at(edges)
        self._edges, self._values, self._period = (edges - float(origin)).tolist(), values.tolist(), period
        self._areas = np.r_[0, np.cumsum(values[:-1] * np.diff(edges))].tolist()

    def over(self, start: float, length: float) -> float:
        edges, values, areas = self._edges, self._values, self._areas
        start %= self._period
        first = bisect_right(edges, start) - 1
        last = bisect_right(edges, start + length, first) - 1
        if first == last:
            return values[first]  # type: ignore[no-any-return]
        area = areas[last] + values[last] * (start + length - edges[last])
        return (area - areas[first] - values[first] * (start - edges[first])) / length  # type: ignore[no-any-return]
