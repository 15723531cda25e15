"""Timestamps that follow the wall clock but never go back."""

from __future__ import annotations

import time


def uptime() -> float:
    """Real seconds: no clock step moves them, and they run on while the node is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Timeline:
    """Stamps readings. A step stretches or squeezes intervals, so each joule stays in exactly one."""

    def __init__(self, last: float = 0) -> None:
        self.last = last
        self._then: float | None = None

    def stamp(self, wall: float, now: float) -> tuple[float, float | None]:
        """Return the timestamp for uptime `now`, and the real time since the one before."""
        elapsed_s = None if self._then is None else now - self._then
        # Ahead of the wall clock, run at half speed until it catches up. Standing still would put
        # real energy into no time at all, which the service sets aside as absurd.
        self.last = round(max(wall, self.last + max(0.001, (elapsed_s or 0) / 2)), 3)
        self._then = now
        return self.last, elapsed_s
