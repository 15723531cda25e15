"""Running the service's processes: starting each, starting it again if it ends, and stopping them all.

They are forked, so they start at once and share the memory of the imported libraries. A fork copies no threads, and
must not copy a connection to the database. So the supervisor itself does no work: see `run_apart`.
"""

import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from setproctitle import setproctitle

from joulebook.support.errors import Invalid, JoulebookError

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.1
# The pause before a process is started again doubles each time, unless the process has lasted for the longest pause.
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 30
STOP_WAIT_S = 45
STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


def exit_on_signals() -> None:
    """Make SIGTERM and SIGINT end the process by an exception, so that it cleans up. Later signals are ignored."""

    def leave(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(0)

    for number in STOP_SIGNALS:
        signal.signal(number, leave)


class Fork:
    """A function that runs in a process of its own. The process ends at once if its parent is killed."""

    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self._status: int | None = None
        self.refusal: JoulebookError | None = None  # what the function raised, once the process has ended
        self._from_child, to_parent = os.pipe()
        os.set_blocking(self._from_child, False)
        _lifeline()
        sys.stdout.flush()  # or both processes would write what is buffered
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        if not (pid := os.fork()):
            status = 1
            try:
                status = _as_child(name, work, to_parent)
            finally:
                os._exit(status)  # the child must never return into its parent's code
        self.pid = pid
        os.close(to_parent)
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)

    def status(self) -> int | None:
        """Return the exit status, which is negative for a signal, or None while the process runs."""
        if self._status is None:
            ended, how = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self._status = os.waitstatus_to_exitcode(how)
                with open(self._from_child, "rb") as pipe:
                    self.refusal = pickle.loads(sent) if (sent := pipe.read()) else None
        return self._status

    def signal(self, number: int) -> None:
        if self.status() is None:
            os.kill(self.pid, number)


def _stop(processes: list[Fork]) -> None:
    """Ask the processes to stop, and wait for them. Kill those that take too long."""
    deadline = time.monotonic() + STOP_WAIT_S
    for process in processes:
        process.signal(signal.SIGTERM)
    for process in processes:
        while process.status() is None:
            if time.monotonic() > deadline:
                process.signal(signal.SIGKILL)
            time.sleep(0.01)


@cache
def _lifeline() -> tuple[int, int]:
    """A pipe to which nobody writes. Only the supervisor keeps it open, so its children see it close when it dies."""
    return os.pipe()


def _as_child(name: str, work: Callable[[], object], to_parent: int) -> int:
    def end_with_parent() -> None:
        os.read(watched, 1)
        os._exit(1)

    try:
        watched, parents_end = _lifeline()
        os.close(parents_end)
        threading.Thread(target=end_with_parent, name="lifeline", daemon=True).start()
        setproctitle(f"joulebook {name}")
        exit_on_signals()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and the supervisor acts on it
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        work()
        sys.stdout.flush()
    except SystemExit as leaving:
        return int(bool(leaving.code))
    except JoulebookError as error:
        os.write(to_parent, pickle.dumps(error))
        return 1
    except Exception:
        log.exception("the %s process failed", name)
        return 1
    return 0


def run_apart(name: str, work: Callable[[], object]) -> None:
    """Do some work in a process of its own, so that this one stays fit to be forked."""
    process = Fork(name, work)
    try:
        while (status := process.status()) is None:
            time.sleep(0.01)
    finally:
        _stop([process])
    if status:
        raise process.refusal or JoulebookError(f"the {name} process {_how_it_ended(status)}")


def _how_it_ended(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"


@dataclass
class _Watched:
    name: str
    work: Callable[[], object]
    process: Fork | None = None
    start_at: float = 0
    pause_s: float = FIRST_PAUSE_S

    def keep_running(self) -> None:
        now = time.monotonic()
        if self.process is None:
            if now >= self.start_at:
                self.process, self.start_at = Fork(self.name, self.work), now
        elif (status := self.process.status()) is not None:
            refusal, self.process = self.process.refusal, None
            if isinstance(refusal, Invalid):  # a wrong setting, which another try would not mend
                raise refusal
            if now - self.start_at > LONGEST_PAUSE_S:
                self.pause_s = FIRST_PAUSE_S
            how = f"failed: {refusal}" if refusal else _how_it_ended(status)
            log.error("the %s process %s; it will be started again in %g s", self.name, how, self.pause_s)
            self.start_at, self.pause_s = now + self.pause_s, min(2 * self.pause_s, LONGEST_PAUSE_S)


@contextmanager
def supervising(works: Mapping[str, Callable[[], object]]) -> Iterator[Callable[[], None]]:
    """Give a function that keeps a process running for each name, for ever. Leaving the block stops them."""
    watched = [_Watched(name, work) for name, work in works.items()]

    def watch() -> None:
        while True:
            for one in watched:
                one.keep_running()
            time.sleep(LOOK_EVERY_S)

    try:
        yield watch
    finally:
        _stop([one.process for one in watched if one.process])
