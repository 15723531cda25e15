"""Timestamps. A time counts as true only where the node's clock and the service's agree on it.

Until they do, the stamps are in doubt: they run with uptime, so one shift can mend them all, and their
batches are held back. Afterwards they follow the node's clock for as long as it stays near that time.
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

AGREE_S = 300  # the lead that the service accepts
MAX_LEAD_S = 305  # with the error of its Date header
STEP_S = 1  # less may be a pause between reading two clocks
TICK_S = 0.002  # still apart at half speed


def uptime() -> float:
    """Real seconds: no clock step moves them, and they run on while the node is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Correction(NamedTuple):
    """Takes the stamps after `since` to their true time, but keeps them after `floor`."""

    since: float
    floor: float  # the service may hold readings up to here, and drops a batch that overlaps them
    shift_s: float = 0

    def apply(self, t: float) -> float:
        if t <= self.since:
            return t
        half_ms = round((t - self.since) * 1000) // 2
        return round(max(t + self.shift_s, self.floor + half_ms / 1000, 0), 3)


class State(NamedTuple):
    """What outlives a restart. An offset is a clock's time less uptime, so it holds for one boot."""

    boot: str
    offset: float  # of the stamps
    agreed: float | None  # the service's offset when the two clocks last agreed; None while in doubt
    correction: Correction  # of the held batches; its shift is known once the doubt is over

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
    """Stamps readings. A step stretches or squeezes intervals, so each joule stays in exactly one."""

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
        """Take note of the service's time. If that ends a doubt, return what to do to the stamps so far."""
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
            if abs(service - now - self.state.agreed) > 2 * STEP_S:  # spares the disk the header's jitter
                self.state = self.state._replace(agreed=service - now)
            return None
        shift_s = round(wall - stamp, 3) if abs(wall - stamp) > STEP_S else 0
        correction = self.state.correction._replace(shift_s=shift_s)
        if correction.floor - service > MAX_LEAD_S:  # the service's clock was wrong too, and so is every stamp
            correction = Correction(0, -math.inf, shift_s)
        if shift_s:
            log.warning("the clocks agree; moving the readings that were held back by %+.0f s", shift_s)
        self.state = State(self.state.boot, wall - now, service - now, correction)
        self._last = correction.apply(self._last)
        return correction
