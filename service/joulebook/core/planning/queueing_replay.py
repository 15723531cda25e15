"""The clock of a simulation: jobs arrive, choose, wait, run and end."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush

import numpy as np

from joulebook.core.accounting.units import FOREVER, Ints
from joulebook.core.planning.queueing import Queue

FINISH, BEGIN = range(2)  # in this order at one instant, since a booking may count on a job's end
# Given a job and the time: its machine, and the start that it has booked there, or None to join the queue.
Choice = Callable[[int, int], tuple[int, int | None]]


def replay(queues: Sequence[Queue | None], submit: Ints, elapsed: Ints, choose: Choice) -> tuple[Ints, Ints]:
    """Return each job's machine and start. `submit` is in order, and a machine with no queue has room for all.

    `elapsed` has a row for each machine, and is from 1 ms to the job's limit.
    """
    machines, starts = np.zeros(len(submit), np.int64), np.zeros(len(submit), np.int64)
    events: list[tuple[int, int, int, Queue]] = []

    def run(jobs: list[int], queue: Queue, now: int) -> None:
        for job in jobs:
            starts[job] = now
            heappush(events, (now + elapsed.item(machines.item(job), job), FINISH, job, queue))

    def advance(until: int) -> None:
        while events and (now := events[0][0]) <= until:
            changed = set()
            while events and events[0][0] == now:
                _, event, job, queue = heappop(events)
                changed.add(queue)
                if event == FINISH:
                    queue.finish(job)
                else:
                    queue.begin(job)
                    run([job], queue, now)
            for queue in changed:
                run(queue.dispatch(now), queue, now)

    for job, now in enumerate(submit.tolist()):
        advance(now)
        machine, booked = choose(job, now)
        machines[job] = machine
        if (queue := queues[machine]) is None:
            starts[job] = now if booked is None else booked
        elif booked is None:
            run(queue.submit(job, now), queue, now)
        else:
            heappush(events, (booked, BEGIN, job, queue))
    advance(FOREVER)
    return machines, starts
