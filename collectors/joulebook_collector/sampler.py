"""Reads each sensor on its own thread, so that one that fails or hangs loses only its own values."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue

from .clock import uptime
from .sensors.base import POLL_S, Problem, Sample, Sensor
from .sensors.overlap import drop_overlaps

DEADLINE_S = 1.0  # much less than the 3 s that a hook waits


class _Worker:
    """A daemon thread, since an executor would wait at exit for a call that never returns."""

    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        self._requests: SimpleQueue[float | None] = SimpleQueue()
        self._answers: SimpleQueue[Sample] = SimpleQueue()
        self._hung = False
        self._known = Sample(pending=True)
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
        while self._known.polls:
            with suppress(Empty):
                return self._requests.get(timeout=POLL_S)
            for poll in self._known.polls:
                with suppress(Exception):  # the next reading reports a fault that lasts
                    poll(uptime())
        return self._requests.get()

    def _serve(self) -> None:
        while (now := self._next_request()) is not None:
            try:
                sample = self._sensor.read(now)
                if not all(math.isfinite(meter.energy_j or 0) for meter in sample.meters):
                    raise ValueError("a meter's value is not a number")  # JSON has no way to write it
                self._known = sample
            except Exception as error:
                sample = self._blank(f"failed: {type(error).__name__}: {error}")
                self._known.pending = sample.pending = False
            self._answers.put(sample)
        for asker in self._known.askers:
            asker.rest()

    def _blank(self, why: str) -> Sample:
        remedy = "check its driver and permissions (dmesg); until then its part is estimated"
        return Sample(
            meters=[meter._replace(energy_j=None) for meter in self._known.meters],
            slots=self._known.slots,
            pending=self._known.pending,
            problems=[Problem(f"the {self._sensor.name} sensor {why}", remedy)],
        )


class Sampler:
    def __init__(self, sensors: Iterable[Sensor], deadline_s: float = DEADLINE_S) -> None:
        self._workers = [_Worker(sensor) for sensor in sensors]
        self._deadline_s = deadline_s

    def sample(self, now: float) -> Sample:
        for worker in self._workers:
            worker.ask(now)
        deadline = time.monotonic() + self._deadline_s
        sample = Sample()
        for worker in self._workers:
            sample.add(worker.answer(deadline))
        drop_overlaps(sample)
        return sample

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
