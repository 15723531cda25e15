"""Reads each sensor on its own thread, so that one that fails or hangs loses only its own values."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from .clock import uptime
from .sensors.base import POLL_S, Problem, Sample, Sensor
from .sensors.overlap import drop_overlaps

DEADLINE_S = 1.0  # much less than the 3 s that a hook waits
# The share of its deadline that a sensor's parts get, first together and then again on separate threads.
PARTS_SHARE = 0.4


class _Worker:
    """A daemon thread, since an executor would wait at exit for a call that never returns."""

    def __init__(self, sensor: Sensor, deadline_s: float, known: Sample | None = None) -> None:
        self._sensor, self._deadline_s = sensor, deadline_s
        self._parts: _Parts | None = None
        self._polls: list[Callable[[float], None]] = []
        self._requests: SimpleQueue[float | None] = SimpleQueue()
        self._answers: SimpleQueue[Sample] = SimpleQueue()
        self._hung = False
        self.has_failed = False
        self._known = known or Sample(pending=True)
        threading.Thread(target=self._serve, name=sensor.name, daemon=True).start()

    def ask(self, now: float) -> None:
        if self._hung and not self._answers.empty():
            self._answers.get()  # discard the late answer, since its instant has passed
            self._hung = False
        if not self._hung:
            self._requests.put(now)

    def answer(self, deadline: float) -> Sample:
        if not self._hung:
            try:
                return self._answers.get(timeout=max(0, deadline - time.monotonic()))
            except Empty:
                self._hung = True
        return self._blank("does not answer")

    def close(self) -> None:
        self._requests.put(None)

    def _next_request(self) -> float | None:
        while self._polls:
            with suppress(Empty):
                return self._requests.get(timeout=POLL_S)
            for poll in self._polls:
                with suppress(Exception):  # the next reading reports a fault that lasts
                    poll(uptime())
        return self._requests.get()

    def _serve(self) -> None:
        while (now := self._next_request()) is not None:
            try:
                sample = self._read(now)
                if not all(math.isfinite(meter.energy_j or 0) for meter in sample.meters):
                    raise ValueError("a meter's value is not a number")  # JSON has no way to write it
                self._known = sample
            except Exception as error:
                sample = self._blank(f"failed: {type(error).__name__}: {error}")
                self._known.pending = sample.pending = False
            self._answers.put(sample)
        for asker in self._known.askers:
            asker.rest()
        if self._parts:
            self._parts.close()

    def _read(self, now: float) -> Sample:
        own = self._sensor.read(now)
        self._polls = own.polls
        if self._parts and self._parts.sensors != own.parts:
            self._parts.close()
            self._parts = None
        if not own.parts:
            return own
        self._parts = self._parts or _Parts(own.parts, self._deadline_s * PARTS_SHARE)
        sample = self._parts.sample(now)
        sample.add(own)
        return sample

    def _blank(self, why: str) -> Sample:
        self.has_failed = True
        remedy = "check its driver and permissions (dmesg); until then its part is estimated"
        return Sample(
            meters=[meter._replace(energy_j=None) for meter in self._known.meters],
            slots=self._known.slots,
            gpu_count=self._known.gpu_count,
            gres=self._known.gres,
            pending=self._known.pending,
            problems=[Problem(f"the {self._sensor.name} sensor {why}", remedy)],
        )


def _gather(workers: list[_Worker], now: float, deadline_s: float) -> Sample:
    for worker in workers:
        worker.ask(now)
    deadline = time.monotonic() + deadline_s
    sample = Sample()
    for worker in workers:
        sample.add(worker.answer(deadline))
    return sample


class _Part:
    """Lets only one thread at a time into a sensor, since the thread that it hung may wake up again."""

    def __init__(self, sensor: Sensor) -> None:
        self.name, self._sensor = sensor.name, sensor
        self._lock = threading.Lock()
        self.last: Sample | None = None

    def read(self, now: float) -> Sample:
        with self._lock:
            self.last = sample = self._sensor.read(now)
        sample.polls = [partial(self._poll, poll) for poll in sample.polls]
        return sample

    def _poll(self, poll: Callable[[float], None], now: float) -> None:
        with self._lock:
            poll(now)


class _Parts:
    """A node's cards share one thread, which costs less. Once one of them fails or hangs, each gets its own."""

    name = "cards"

    def __init__(self, sensors: list[Sensor], deadline_s: float) -> None:
        self.sensors, self._deadline_s = sensors, deadline_s
        self._parts = [_Part(sensor) for sensor in sensors]
        self._together = True
        self._workers = [_Worker(self, deadline_s)]

    def read(self, now: float) -> Sample:
        """Runs on the shared thread."""
        sample = Sample()
        for part in self._parts:
            if self._together:
                sample.add(part.read(now))
        return sample

    def sample(self, now: float) -> Sample:
        sample = _gather(self._workers, now, self._deadline_s)
        if not (self._together and self._workers[0].has_failed):
            return sample
        self.close()
        self._together = False
        self._workers = [_Worker(part, self._deadline_s, part.last) for part in self._parts]
        return self.sample(now)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class Sampler:
    def __init__(self, sensors: Iterable[Sensor], deadline_s: float = DEADLINE_S) -> None:
        self._workers = [_Worker(sensor, deadline_s) for sensor in sensors]
        self._deadline_s = deadline_s

    def sample(self, now: float) -> Sample:
        sample = _gather(self._workers, now, self._deadline_s)
        drop_overlaps(sample)
        return sample

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
