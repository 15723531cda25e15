"""The realistic model: jobs arrive over time, choose, and queue for finite nodes and GPUs."""

import numpy as np

from joulebook.core.accounting.units import HOUR, Bools, Floats, Ints, ratio
from joulebook.core.planning.queueing import Queue, handicap
from joulebook.core.planning.queueing_nodes import Nodes
from joulebook.core.planning.queueing_replay import Choice, replay
from joulebook.features.simulation.hosts import Host
from joulebook.features.simulation.jobs import Jobs, rate
from joulebook.features.simulation.settings import WHERE_AND_WHEN, Settings
from joulebook.features.simulation.shifting import options
from joulebook.support.errors import Invalid

SLICES = 7  # MIG cuts a card into sevenths
MAX_SLOTS = 20_000_000


class Replay:
    """The simulation of one policy. Each table has a row for each machine and a column for each job."""

    def __init__(self, hosts: list[Host], jobs: Jobs, settings: Settings) -> None:
        self._hosts, self._jobs, self._slack = hosts, jobs, round(settings.slack_h * HOUR)
        kinds, kind = jobs.kinds, jobs.kind
        self._fits = kinds.fits[:, kind]
        self._elapsed, self._limit = (_ms(table)[:, kind] for table in (kinds.elapsed, kinds.limit))
        allowed = self._slack + (self._limit * self._fits).max(axis=0)
        self.deadline = jobs.submit + _ms(np.where(np.isnan(kinds.due[kind]), allowed, kinds.due[kind]))
        self.booked: Bools = np.zeros(len(kind), bool)
        self._queues = [self._queue(row, settings) for row in range(len(hosts))]

    def run(self, policy: str, given: Ints) -> tuple[Ints, Ints]:
        """Return each job's machine and start. `given` has each job's machine, or -1 if the policy is to choose it."""
        choose = self._policy(policy) if (given < 0).any() else None

        def choice(job: int, now: int) -> tuple[int, int | None]:
            return choose(job, now) if choose and given[job] < 0 else (given.item(job), None)

        return replay(self._queues, self._jobs.submit, self._elapsed, choice)

    def _policy(self, policy: str) -> Choice:
        if policy in WHERE_AND_WHEN:
            return self._where_and_when(of_carbon=policy == "greenest")
        if policy == "eft":
            return lambda job, now: (min(ends := self._ends(job, now), key=ends.__getitem__), None)
        cheapest = options(self._hosts, self._jobs, rate(self._hosts, self._jobs), slack=0).machine[:, 0]

        def mixed(job: int, now: int) -> tuple[int, None]:
            ends, cheap = self._ends(job, now), cheapest.item(job)
            quick = min(ends, key=ends.__getitem__)
            return quick if 2 * (ends[quick] - now) <= ends[cheap] - now else cheap, None

        return mixed if policy == "mixed" else lambda job, now: (cheapest.item(job), None)

    def _where_and_when(self, of_carbon: bool) -> Choice:
        """A job queues on its usual machine, unless it can book a better place or hour that meets its deadline."""
        hosts, jobs = self._hosts, self._jobs
        ranked = options(hosts, jobs, rate(hosts, jobs, of_carbon), self._slack, self.deadline - self._limit)
        usual = jobs.kinds.usual[jobs.kind].tolist()

        def choose(job: int, now: int) -> tuple[int, int | None]:
            for row, hour in zip(ranked.machine[job].tolist(), ranked.hour[job].tolist(), strict=True):
                if row < 0:
                    break
                queue, start = self._queues[row], max(now, (now // HOUR + hour) * HOUR)
                if queue is None or queue.book(job, start, now):
                    self.booked[job] = True
                    return row, start
                if (row, start) == (usual[job], now) and self._end(row, job, now) <= self.deadline[job]:
                    break  # the rest are worse than waiting here
            return usual[job], None

        return choose

    def _ends(self, job: int, now: int) -> dict[int, int]:
        return {row: self._end(row, job, now) for row, fits in enumerate(self._fits[:, job].tolist()) if fits}

    def _end(self, row: int, job: int, now: int) -> int:
        queue = self._queues[row]
        return (queue.expected_start(job, now) if queue else now) + self._elapsed.item(row, job)

    def _queue(self, row: int, settings: Settings) -> Queue | None:
        host, kinds, kind = self._hosts[row], self._jobs.kinds, self._jobs.kind
        if host.nodes is None:
            return None
        machine, nodes, whole = host.machine, kinds.nodes[row] * kinds.fits[row], kinds.exclusive[row] > 0
        # Memory is counted as cores: a job that takes half of the memory keeps others off half of the cores.
        cores = np.fmax(kinds.cores[row], kinds.memory_gb[row] * machine.cores / (machine.memory_gb or np.inf))
        cores, has_cores = _slots(np.where(whole, machine.cores, ratio(cores, nodes).clip(1)), machine.cores)
        gpus, has_gpus = _slots(
            np.where(whole, machine.gpus, ratio(kinds.cards[row], nodes)) * SLICES, machine.gpus * SLICES
        )
        if host.nodes * (has_cores + has_gpus) > MAX_SLOTS:
            raise Invalid(f"machine {host.name}: a queue may have at most {MAX_SLOTS:,} cores that jobs share")
        needs = np.array([nodes[kind], cores[kind], gpus[kind], self._limit[row]], np.int64)
        rank = self._jobs.submit
        if settings.order == "ageing":
            width = nodes * np.maximum(cores / has_cores, gpus / max(has_gpus, 1))
            rank = rank + handicap(width[kind] * self._limit[row] / HOUR)
        return Queue(Nodes(host.nodes, has_cores, has_gpus), needs, rank)


def _ms(times: Floats) -> Ints:
    return np.rint(times).clip(1).astype(np.int64)


def _slots(each: Floats, size: int) -> tuple[Ints, int]:
    """Express the jobs' shares and the node's size in their largest common step, which keeps the queue small."""
    whole = np.ceil(each - 1e-6).clip(0, size).astype(np.int64)
    step = int(np.gcd.reduce(whole, initial=size)) or 1
    return whole // step, size // step
