"""Reads a slow power meter on a thread of its own. A reading uses the meter's latest answer, and never waits."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from ..clock import uptime
from ..reading import Kind, Meter
from .base import Fault, Problem, Sample
from .energy import Energy

TIMEOUT_S = 5
GRACE_S = 1  # how long after a job's start or end the earlier power may still be used
MIN_PAUSE_S, MAX_PAUSE_S = 0.5, 10


class Source(NamedTuple):
    id: str
    kind: Kind
    name: str
    remedy: str  # the advice to show when a fault comes with none


class HeldPower:
    """Integrates a meter's latest power up to any instant, and decides when to ask it again."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._energy = Energy()
        self._power_w: float | None = None
        self._problem: Problem | None = None
        self._edge = self._good_until = -math.inf
        self._failures = 0
        self.due = -math.inf  # when to ask next

    def begin(self, now: float) -> None:
        self._forget(None)
        self.due, self._good_until = now, now + TIMEOUT_S

    def edge(self, now: float) -> None:
        """A job has started or ended, so the power is about to change."""
        self._edge = now
        if self._power_w is not None:
            self.due, self._good_until = min(self.due, now), min(self._good_until, now + GRACE_S)

    def answer(self, now: float, power_w: float) -> None:
        if not 0 < power_w < math.inf:  # a BMC without a sensor says 0
            self.fail(now, Fault(f"it says {power_w:g} W"))
            return
        self._power_w, self._problem, self._failures = power_w, None, 0
        self._energy.update(now, None, power_w)
        # Wait a tenth of the time since a job last started or ended, so that short jobs get several answers too.
        self.due = now + min(max((now - self._edge) / 10, MIN_PAUSE_S), MAX_PAUSE_S)
        self._good_until = self.due + TIMEOUT_S

    def fail(self, now: float, error: Exception) -> None:
        self._forget(self._describe(error))
        self._failures += 1
        pause_s = max(min(self._failures, MAX_PAUSE_S), error.wait_s if isinstance(error, Fault) else 0)
        self.due, self._good_until = now + pause_s, math.inf

    def read(self, now: float) -> Sample:
        if now > self._good_until:
            self._forget(self._describe(Fault("it is too slow to answer")))
        energy_j = self._energy.update(now, None, self._power_w)
        return Sample(
            meters=[Meter(self._source.id, self._source.kind, self._source.name, energy_j, self._energy.epoch)],
            problems=[self._problem] if self._problem else [],
            pending=energy_j is None and not self._problem,
        )

    def _describe(self, error: Exception) -> Problem:
        return Problem.of(f"the {self._source.id} meter", error, self._source.remedy)

    def _forget(self, problem: Problem | None) -> None:
        """Leave a gap, which the service fills from the other meters, rather than hold a stale power."""
        if self._power_w is not None:
            self._energy.restart()
        self._power_w, self._problem = None, problem


class Background:
    """A sensor that keeps calling `ask_w` on a thread, from the first `read` until `rest`."""

    def __init__(self, source: Source, ask_w: Callable[[], float]) -> None:
        self.name = source.id
        self._ask_w = ask_w
        self._held = HeldPower(source)
        self._changed = threading.Condition()
        self._wanted = self._running = False

    def read(self, now: float) -> Sample:
        with self._changed:
            if not self._wanted:
                self._wanted = True
                self._held.begin(now)
            if not self._running:
                threading.Thread(target=self._run, name=f"{self.name}-asker", daemon=True).start()
                self._running = True
            sample = self._held.read(now)
        sample.askers.append(self)
        return sample

    def hurry(self) -> None:
        with self._changed:
            self._held.edge(uptime())
            self._changed.notify()

    def rest(self) -> None:
        with self._changed:
            self._wanted = False
            self._changed.notify()

    def _await_turn(self) -> bool:
        with self._changed:
            while self._wanted and (wait_s := self._held.due - uptime()) > 0:
                self._changed.wait(wait_s)
            self._running = self._wanted
            return self._running

    def _run(self) -> None:
        while self._await_turn():
            try:
                power_w = self._ask_w()
                with self._changed:
                    self._held.answer(uptime(), power_w)
            except Exception as error:  # whatever the firmware sent, this thread has to ask again
                with self._changed:
                    self._held.fail(uptime(), error)
