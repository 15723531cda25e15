"""The main loop. It takes a reading on a timer and for each hook, and hands batches of them to the sender."""

from __future__ import annotations

import logging
import os
import random
import select
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import files
from .client import Client
from .clock import State, Timeline, uptime
from .hooks import Inbox
from .jobs import Jobs
from .journal import Journal
from .reading import Reading
from .sampler import Sampler
from .sender import Sender
from .sensors import all_sensors
from .sensors.base import Problem
from .settings import Settings, SetupError
from .spool import Spool

log = logging.getLogger(__name__)

DISKLESS_FLUSH_S = 60


@contextmanager
def _surviving(what: str) -> Iterator[None]:
    """Log a disk error and go on, since a full or failing disk must not stop the metering."""
    try:
        yield
    except OSError as error:
        log.error("cannot %s: %s", what, error)


def _stop_signal() -> int:
    """A descriptor that becomes readable on SIGTERM or SIGINT."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return readable


def _boot_id(root: Path) -> str:
    # A random id makes this look like a new boot, so no earlier process's uptime is relied on.
    return files.text_or_empty(root / "proc/sys/kernel/random/boot_id") or str(uuid.uuid4())


class Collector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = client = Client(settings)
        self._spool = Spool(settings.spool, settings.spool_mb * 2**20)
        self._journal = Journal(settings.spool / "journal", settings.node, self._spool)
        self._lock = threading.Lock()  # the sender's thread calls _compare_clocks
        self._clock_file = settings.spool / "clock.json"
        self._saved_clock = State.load(self._clock_file)
        self._timeline = self._resume(_boot_id(settings.root))
        self._sender = Sender(client, self._spool, self._compare_clocks, lambda: self._timeline.needs_check)
        self._sampler = Sampler(all_sensors(settings))
        self._jobs = Jobs(settings.root, settings.gpu_order)
        self._jobs_file = settings.run_dir / "jobs.json"
        self._listed: set[str] = set()
        self._problems: set[Problem] = set()
        self._inbox: Inbox | None = None
        try:
            self._inbox = Inbox(settings.run_dir)
            self._jobs.load(self._jobs_file)
        except (OSError, SetupError) as error:
            log.warning("running without the hooks, so jobs' GPUs are unknown (see --run-dir): %s", error)

    def run(self) -> None:
        interval, push_interval = self._settings.interval, self._settings.push_interval
        stop = _stop_signal()
        watched = [stop, self._inbox.fileno()] if self._inbox else [stop]
        self._sender.start()
        log.info("metering %s for %s", self._settings.node, self._settings.url)
        next_reading = uptime()
        next_push = next_reading + push_interval * random.uniform(0.5, 1)  # spreads nodes started together
        while stop not in select.select(watched, [], [], max(0, next_reading - uptime()))[0]:
            now = uptime()
            if now >= next_reading:
                next_reading += (1 + (now - next_reading) // interval) * interval
            with self._lock:
                job_ended = self._read()
                if job_ended or now + interval / 2 >= next_push or self._journal.full:
                    self._seal()
                    next_push = now + push_interval
        with self._lock:
            self._read()
            self._seal()
        # A node that enrols has no disk, so whatever stays in its spool is lost at shutdown.
        self._sender.finish(self._settings.flush or (DISKLESS_FLUSH_S if self._client.has_enrolled else 0))

    def _resume(self, boot: str) -> Timeline:
        """Move the readings that an earlier process left into the spool, and continue its timestamps."""
        saved = self._saved_clock
        timeline = Timeline(boot, time.time(), uptime(), saved, self._journal.last_t)
        self._spool.hold_for_boot = saved.boot if saved and saved.agreed is None else None
        with _surviving("write to the spool"):
            self._journal.seal()
            if timeline.state != saved:
                self._journal.clear()  # its last reading is from another boot, so no batch may continue from it
        return timeline

    def _read(self) -> bool:
        """Take one reading; return whether a job has ended."""
        events = []
        if self._inbox:
            with _surviving("read the hooks' announcements"):
                events = self._inbox.take()
        now = uptime()
        t, elapsed_s = self._timeline.stamp(time.time(), now)
        self._save_clock()
        sample = self._sampler.sample(now)
        jobs = self._jobs.update(t, events, sample)
        with _surviving("write the journal"):
            self._journal.append(Reading(t, elapsed_s, sample.meters, sample.host, jobs))
        if events:
            with _surviving("save the announced jobs"):
                self._jobs.save(self._jobs_file)
        if self._inbox:
            self._inbox.release()
        for problem in sample.problems:
            if problem not in self._problems:
                log.warning("%s; %s", *problem)
        self._problems = set(sample.problems)
        known = self._listed | {job.id for job in jobs}
        before, self._listed = self._listed, {job.id for job in jobs if job.end is None}
        if events or before != self._listed:
            for asker in sample.askers:
                asker.hurry()
        return known != self._listed

    def _seal(self) -> None:
        with _surviving("write to the spool"):
            self._journal.seal()
        self._sender.push()

    def _save_clock(self) -> None:
        state = self._timeline.state
        self._spool.hold_for_boot = state.boot if state.agreed is None else None
        if state != self._saved_clock:
            with _surviving("save the clock's state"):
                state.save(self._clock_file)
                self._saved_clock = state

    def _compare_clocks(self, service_offset: float) -> None:
        with self._lock:
            now = uptime()
            correction = self._timeline.compare(time.time(), now + service_offset, now)
            self._save_clock()
            if correction:
                self._jobs.move(correction.apply)
                with _surviving("move the journal's readings"):
                    self._journal.move(correction.apply)
                if self._inbox and correction.shift_s:
                    with _surviving("save the announced jobs"):
                        self._jobs.save(self._jobs_file)
            state = self._timeline.state
        if state.agreed is not None:
            with _surviving("queue the batches that were held"):  # outside the lock: there may be thousands
                self._spool.release(state.boot, state.correction)
