"""The main loop: read on a timer and for each hook, journal, and hand batches to the sender."""

from __future__ import annotations

import logging
import os
import random
import select
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .client import Client
from .clock import Timeline, uptime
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

LAST_PUSH_S = 3
HOPELESS_LEAD_S = 86400
SERVICE_SLACK_S = 305  # how far past its own clock the service may hold readings


@contextmanager
def _surviving(what: str) -> Iterator[None]:
    """A full or failing disk must not stop the metering."""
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


class Collector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        client = Client(settings)
        self._spool = Spool(settings.spool, settings.spool_mb * 2**20)
        self._journal = Journal(settings.spool / "journal", settings.node, self._spool)
        self._timeline = Timeline(self._journal.last_t)
        self._sender = Sender(client, self._spool)
        self._sampler = Sampler(all_sensors(settings))
        self._jobs = Jobs(settings.root)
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
        self._seal()  # what an earlier process left
        self._sender.start()
        log.info("metering %s for %s", self._settings.node, self._settings.url)
        next_reading = uptime()
        next_push = next_reading + push_interval * random.uniform(0.5, 1)  # spreads nodes started together
        while stop not in select.select(watched, [], [], max(0, next_reading - uptime()))[0]:
            now = uptime()
            if now >= next_reading:
                next_reading += (1 + (now - next_reading) // interval) * interval
            job_ended = self._read()
            if job_ended or now + interval / 2 >= next_push or self._journal.full:
                self._seal()
                next_push = now + push_interval
        self._read()
        self._seal()
        self._sender.finish(LAST_PUSH_S)

    def _read(self) -> bool:
        """Take one reading; return whether a job has ended."""
        events = []
        if self._inbox:
            with _surviving("read the hooks' announcements"):
                events = self._inbox.take()
        self._leave_false_future()
        now = uptime()
        t, elapsed_s = self._timeline.stamp(time.time(), now)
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
        self._listed = {job.id for job in jobs if job.end is None}
        return known != self._listed

    def _seal(self) -> None:
        with _surviving("write to the spool"):
            self._journal.seal()
        self._sender.push()

    def _leave_false_future(self) -> None:
        """After a clock was set years ahead and mended, waiting for time to catch up would never end.

        Going back is safe once the service agrees on the time: it has stored nothing from the future.
        """
        if self._sender.service_clock is None:
            return
        present = max(time.time(), self._sender.service_clock + uptime()) + SERVICE_SLACK_S
        if self._timeline.last - present > HOPELESS_LEAD_S:
            log.error("the clock was more than a day ahead; setting aside the readings stamped by it")
            with _surviving("set readings aside"):
                self._journal.seal()
                self._spool.set_aside_after(present)
                self._jobs.forget_starts_after(present)
                self._timeline = Timeline(present)
