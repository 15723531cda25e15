"""How long batches of readings wait, so that several can share one write to disk."""

import asyncio
from collections.abc import Sized

SHORTEST_S, LONGEST_S = 0.02, 0.32


class Gathering:
    """A write costs as much as twenty batches, and keeps admissions waiting. So waiting pays while batches trickle in.

    It does not pay if all who send are already waiting for their answers, as when one node sends its backlog.
    """

    def __init__(self) -> None:
        self.wait_s = SHORTEST_S

    async def wait(self, waiting: Sized) -> None:
        """Wait for more batches. The next wait is twice as long if some came in this one's second half."""
        await asyncio.sleep(self.wait_s / 2)
        early = len(waiting)
        await asyncio.sleep(self.wait_s / 2)
        self.wait_s = min(2 * self.wait_s, LONGEST_S) if len(waiting) > early else SHORTEST_S
