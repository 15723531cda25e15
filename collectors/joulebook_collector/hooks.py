"""The run directory, where the scheduler's prolog and epilog announce jobs.

A hook leaves a file `start.JOB.PID` or `end.JOB.PID` that holds "ATTEMPT GPUS", writes to the pipe
`wake`, and waits for its file to go. If it gives up, it adds `.late` to the name.
"""

from __future__ import annotations

import logging
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import files
from .settings import SetupError

log = logging.getLogger(__name__)

_NAME = re.compile(r"(start|end)\.([\w\[\].-]{1,128})\.\d+(\.late)?", re.ASCII)


class Event(NamedTuple):
    kind: str  # "start" or "end"
    job_id: str
    attempt: int | None = None
    gpus: list[str] | None = None  # the scheduler's numbers or UUIDs
    on_time: bool = True  # the hook is still waiting, so a reading now is at the job's start or end


def _trusted(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def check_run_dir(run_dir: Path) -> None:
    if not _trusted(run_dir.stat()):
        raise SetupError(f"other users could announce jobs in {run_dir}: chown it to this user, chmod 700")


class Inbox:
    def __init__(self, run_dir: Path) -> None:
        run_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        check_run_dir(run_dir)
        self._dir = run_dir
        self._lock = files.lock(run_dir / "lock")
        self._taken: list[Path] = []
        wake = run_dir / "wake"
        wake.unlink(missing_ok=True)
        os.mkfifo(wake, 0o600)
        # Open for writing too, or the pipe would look readable for ever once a hook had closed it.
        self._wake = os.open(wake, os.O_RDWR | os.O_NONBLOCK)

    def fileno(self) -> int:
        """Readable when a hook is waiting."""
        return self._wake

    def take(self) -> list[Event]:
        """The announcements so far, oldest first."""
        with suppress(BlockingIOError):
            os.read(self._wake, 65536)
        events = []
        for name in os.listdir(self._dir):
            if match := _NAME.fullmatch(name):
                self._taken.append(self._dir / name)
                try:
                    events.append(self._parse(self._dir / name, match))
                except FileNotFoundError:
                    pass  # the hook has just given up; its new name comes next time
                except (OSError, ValueError) as error:
                    log.warning("ignoring the announcement %s: %s", name, error)
        return [event for _, event in sorted(events, key=lambda pair: pair[0])]

    def release(self) -> None:
        """Let the hooks whose announcements were taken return."""
        while self._taken:
            with suppress(OSError):
                self._taken.pop().unlink()

    def close(self) -> None:
        os.close(self._wake)
        os.close(self._lock)

    def _parse(self, path: Path, name: re.Match[str]) -> tuple[int, Event]:
        status = path.lstat()
        if not (stat.S_ISREG(status.st_mode) and _trusted(status)):
            raise ValueError("it is not a plain file that only root or this user can write")
        attempt, _, gpus = path.read_text().strip().partition(" ")
        held = None if gpus == "?" else [gpu for gpu in gpus.split(",") if gpu]
        number = int(attempt) if attempt.isdecimal() else None
        return status.st_mtime_ns, Event(name[1], name[2], number, held, on_time=not name[3])
