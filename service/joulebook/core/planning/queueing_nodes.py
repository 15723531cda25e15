"""A machine's nodes in a simulation: which cores and GPUs are held until when, and which are booked."""

from typing import NamedTuple

import numpy as np

from joulebook.core.accounting.units import ALWAYS, FOREVER, Bools, Ints

JOB, NODE, START, END, CORES, GPUS = range(6)


class Need(NamedTuple):
    """`cores` and `gpus` on each of `nodes`, for at most `limit` ms."""

    nodes: int
    cores: int
    gpus: int
    limit: int


class Pool:
    """The cores, or the GPUs, of each node. `until[node, k]` is when `k` of them are sure to be free."""

    def __init__(self, nodes: int, size: int) -> None:
        self.size, self.free = size, np.full(nodes, size)
        self.until = np.full((nodes, size + 2), ALWAYS)
        self.until[:, -1] = FOREVER
        self._rows = np.arange(nodes) * (size + 2)

    def take(self, nodes: Ints, count: int, until: int) -> None:
        self._change(nodes, count, ALWAYS, until)
        self.free[nodes] -= count

    def give_back(self, nodes: Ints, count: int, until: int) -> None:
        self._change(nodes, count, until, ALWAYS)
        self.free[nodes] += count

    def _change(self, nodes: Ints, count: int, old: int, new: int) -> None:
        if count == self.size:
            self.until[nodes, 1:-1] = new
        elif count:
            for node in nodes.tolist():
                row = self.until[node, 1:-1]
                first = row.searchsorted(old)
                row[first : first + count] = new
                row.sort()

    def ready(self, count: int | Ints) -> Ints:
        if isinstance(count, int):
            return self.until[:, min(count, self.size + 1)]
        return self.until.take(self._rows + np.minimum(count, self.size + 1))


class Nodes:
    def __init__(self, count: int, cores: int, gpus: int) -> None:
        self.count, self.cores, self.gpus = count, Pool(count, cores), Pool(count, gpus)
        self._bookings = np.zeros((6, 0), np.int64)  # a column for each job and node

    @property
    def booked(self) -> bool:
        return self._bookings.size > 0

    def take(self, nodes: Ints, need: Need, until: int) -> None:
        self.cores.take(nodes, need.cores, until)
        if need.gpus:
            self.gpus.take(nodes, need.gpus, until)

    def give_back(self, nodes: Ints, need: Need, until: int) -> None:
        self.cores.give_back(nodes, need.cores, until)
        if need.gpus:
            self.gpus.give_back(nodes, need.gpus, until)

    def book(self, job: int, nodes: Ints, need: Need, start: int) -> None:
        columns = np.array([[job], [0], [start], [start + need.limit], [need.cores], [need.gpus]]).repeat(len(nodes), 1)
        columns[NODE] = nodes
        self._bookings = np.concatenate([self._bookings, columns], axis=1)

    def unbook(self, job: int) -> None:
        self._bookings = self._bookings.compress(self._bookings[JOB] != job, axis=1)

    def ready(self, need: Need, start: int) -> Ints:
        """For each node, when it has room for the need beside all that is booked for `need.limit` from `start`.

        So the nodes that are ready by `start` can take the job then.
        """
        if not self.booked:
            return self._ready(need.cores, need.gpus)
        during = self._during(start, start + need.limit)
        return self._ready(self._beside(need.cores, CORES, during), need.gpus and self._beside(need.gpus, GPUS, during))

    def earliest_unbooked(self, need: Need, now: int) -> int:
        """Like `earliest`, but ignoring bookings. It is never later, and much quicker to find."""
        return max(now, _enough(self._ready(need.cores, need.gpus), need))

    def earliest(self, need: Need, now: int) -> int:
        """When the job can start, if all others use their whole limits."""
        start = self.earliest_unbooked(need, now)
        if not self.booked:
            return start
        _, node, _, end, cores, gpus = self._bookings
        excludes = (cores > self.cores.size - need.cores) | (gpus > self.gpus.size - need.gpus)
        soonest = self._ready(need.cores, need.gpus).copy()  # for each node, a time before which it has no room
        while True:
            during = self._during(start, start + need.limit)
            np.maximum.at(soonest, node, np.where(during & excludes, end, ALWAYS))
            if _enough(soonest, need) <= start:
                # Bookings that each leave room may together leave none. Then a job or a booking must end first.
                ready = self.ready(need, start)
                np.minimum.at(ready, node, np.where(during, end, FOREVER))
                np.maximum(soonest, ready, out=soonest)
            if (enough := _enough(soonest, need)) <= start:
                return start
            start = enough

    def fullest_first(self, nodes: Ints) -> Ints:
        """Packing keeps whole nodes free for the jobs that need them."""
        if self.cores.size == 1:
            return nodes
        room = self.cores.free[nodes] + self.gpus.free[nodes] * (self.cores.size + 1)
        order: Ints = room.argsort(kind="stable")
        return nodes[order]

    def _ready(self, cores: int | Ints, gpus: int | Ints) -> Ints:
        ready = self.cores.ready(cores)
        return np.maximum(ready, self.gpus.ready(gpus)) if self.gpus.size else ready

    def _during(self, start: int, end: int) -> Bools:
        return (self._bookings[START] < end) & (self._bookings[END] > start)  # type: ignore[no-any-return]

    def _beside(self, amount: int, row: int, during: Bools) -> Ints:
        total = np.full(self.count, amount)
        np.add.at(total, self._bookings[NODE], self._bookings[row] * during)
        return total


def _enough(times: Ints, need: Need) -> int:
    """Each node is ready at its time in `times`. Return when enough of them are ready for the job."""
    return int(times.min() if need.nodes == 1 else np.partition(times, need.nodes - 1)[need.nodes - 1])
