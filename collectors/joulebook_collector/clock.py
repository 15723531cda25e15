"""Gives each reading a timestamp. A time is trusted only once the node's clock and the service's agree on it.

Until they agree, timestamps advance with uptime and their batches are held back, so one shift can correct them all.
After that, timestamps follow the node's clock for as long as it stays near the agreed time.
"""

from __future__ import annotations

import json
import logging
import math
import time
from pathlib import Path
from typing import NamedTuple

from . import files

log = logging.getLogger(__name__)

AGREE_S = 300  # the service accepts readings that are this far ahead of its clock
MAX_LEAD_S = 305  # the same, plus the error of its Date header
STEP_S = 1  # a smaller jump may only be a pause between reading the two clocks
TICK_S = 0.002  # the least gap between timestamps; they still differ by 1 ms when it is halved


def uptime() -> float:
    """Seconds since boot. Setting the clock does not change them, and they include time spent suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Correction(NamedTuple):
    """Shifts the timestamps after `since` to their true time, but never to before `floor`."""

    since: float
    floor: float  # the service may hold readings up to here, and drops a batch that overlaps them
    shift_s: float = 0

    def apply(self, t: float) -> float:
        if t <= self.since:
            return t
        half_ms = round((t - self.since) * 1000) // 2
        return round(max(t + self.shift_s, self.floor + half_ms / 1000, 0), 3)


class State(NamedTuple):
    """What is saved across a restart. An offset is a clock's time minus uptime, so it is valid for one boot."""

    boot: str
    offset: float  # the offset that timestamps use
    agreed: float | None  # the service's offset when the two clocks last agreed; None until they do
    correction: Correction  # for the held batches; its shift is known once the clocks agree

    def save(self, path: Path) -> None:
        files.replace(path, json.dumps(self).encode())

    @classmethod
    def load(cls, path: Path) -> State | None:
        try:
            boot, offset, agreed, correction = json.loads(path.read_bytes())
            return cls(boot, offset, agreed, Correction(*correction))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            log.warning("cannot read %s, so the clock is checked afresh: %r", path, error)
            return None


class Timeline:
    """Hands out rising timestamps. A clock step makes intervals longer or shorter, but they never overlap."""

    def __init__(self, boot: str, wall: float, now: float, saved: State | None = None, last: float = 0) -> None:
        if saved is None or saved.boot != boot:
            floor = saved.correction.floor if saved and saved.agreed is None else last
            last = round(wall - TICK_S, 3)
            saved = State(boot, wall - now, None, Correction(last, floor))
        self.state, self._last = saved, last
        self._wall_offset = saved.offset
        self._then: float | None = None
        self._disputed = self._stepped = False

    @property
    def needs_check(self) -> bool:
        """Whether the service's time should be known before anything more is sent."""
        return self._stepped or self.state.agreed is None

    def stamp(self, wall: float, now: float) -> tuple[float, float | None]:
        """Return the timestamp for uptime `now`, and the real time since the one before."""
        offset = wall - now
        if abs(offset - self._wall_offset) > STEP_S:
            log.warning("the clock has stepped by %+.0f s", offset - self._wall_offset)
            self._stepped = True
        self._wall_offset = offset
        if self.state.agreed is None or abs(offset - self.state.agreed) > AGREE_S:
            offset = self.state.offset
        elif abs(offset - self.state.offset) > STEP_S:
            self.state = self.state._replace(offset=offset)
        elapsed_s = None if self._then is None else now - self._then
        # After a step back, run at half speed until the clock catches up. Standing still would put
        # real energy into no time at all, which the service sets aside as absurd.
        self._last = round(max(now + offset, self._last + max(TICK_S, (elapsed_s or 0) / 2)), 3)
        self._then = now
        return self._last, elapsed_s

    def compare(self, wall: float, service: float, now: float) -> Correction | None:
        """Compare the two clocks. When they first agree, return the correction for the timestamps so far."""
        self._stepped = False
        stamp = max(self._last, now + self.state.offset)
        if self.state.agreed is not None and stamp - service > MAX_LEAD_S:
            self.state = self.state._replace(agreed=None, correction=Correction(self._last, self._last))
        disputed = abs(wall - service) > AGREE_S
        if disputed and not self._disputed:
            outcome = "holding readings back" if self.state.agreed is None else "stamping by uptime"
            log.error("the clock is %+.0f s off the service's; %s until they agree; check NTP", wall - service, outcome)
        self._disputed = disputed
        if disputed:
            return None
        if self.state.agreed is not None:
            if abs(service - now - self.state.agreed) > 2 * STEP_S:  # the Date header jitters; do not save that
                self.state = self.state._replace(agreed=service - now)
            return None
        shift_s = round(wall - stamp, 3) if abs(wall - stamp) > STEP_S else 0
        correction = self.state.correction._replace(shift_s=shift_s)
        if correction.floor - service > MAX_LEAD_S:  # the service's clock was wrong too, so shift them all
            correction = Correction(0, -math.inf, shift_s)
        if shift_s:
            log.warning("the clocks agree; moving the readings that were held back by %+.0f s", shift_s)
        self.state = State(self.state.boot, wall - now, service - now, correction)
        self._last = correction.apply(self._last)
        return correction
