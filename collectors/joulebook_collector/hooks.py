"""The run directory, where the scheduler's prolog and epilog announce jobs.

A hook leaves a file `start.JOB.PID` or `end.JOB.PID`, writes to the pipe `wake`, and waits for its file to go.
If it gives up, it adds `.late` to the name. The file's first line is "ATTEMPT GPUS". For a job with GPUs, lines of
NAME=VALUE follow, and the hook also describes the node's Slurm in the file `slurm`.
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
    uuids: list[str] | None = None  # one for each of `gpus`; the number again where there is no UUID
    mps_percent: int | None = None
    shards: int | None = None


def _trusted(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def check_run_dir(run_dir: Path) -> None:
    if not _trusted(run_dir.stat()):
        raise SetupError(f"other users could announce jobs in {run_dir}: chown it to this user, chmod 700")


def _read_trusted(path: Path) -> str:
    status = path.lstat()
    if not (stat.S_ISREG(status.st_mode) and _trusted(status)):
        raise ValueError("it is not a plain file that only root or this user can write")
    return path.read_text()


def _values(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _parse(name: re.Match[str], text: str) -> Event:
    first_line, _, rest = text.partition("\n")
    attempt, _, listed = first_line.strip().partition(" ")
    values = _values(rest)
    gpus = None if listed == "?" else [gpu for gpu in listed.split(",") if gpu]
    visible = [gpu for gpu in values.get("visible", "").split(",") if gpu]
    uuids = None
    if any(gpu.startswith(("GPU-", "MIG-")) for gpu in visible):
        uuids = visible
        if len(gpus or ()) != len(uuids):
            gpus = uuids
    mps_percent, shards = _number(values.get("mps", "")), _number(values.get("shards", ""))
    return Event(name[1], name[2], _number(attempt), gpus, not name[3], uuids, mps_percent, shards)


def slurm_facts(run_dir: Path) -> dict[str, str]:
    """What the latest hook said of Slurm: its `conf` file, its name for this `node`, and its `release`."""
    try:
        return _values(_read_trusted(run_dir / "slurm"))
    except (OSError, ValueError):
        return {}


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
                path = self._dir / name
                self._taken.append(path)
                try:
                    events.append((path.lstat().st_mtime_ns, _parse(match, _read_trusted(path))))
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
