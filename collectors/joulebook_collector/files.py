"""Reading, replacing and locking files."""

from __future__ import annotations

import fcntl
import math
import os
import threading
from pathlib import Path

from .settings import SetupError


def read(path: str) -> bytes:
    """Read up to 64 KiB. This is much cheaper than `open`, and a busy node has hundreds of files in each sample."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 65536)
    finally:
        os.close(fd)


def read_text(path: Path | str) -> str:
    return read(str(path)).decode(errors="replace").strip()


def text_or_empty(path: Path | str) -> str:
    """For a file that may be absent: a label, a controller that is off, or the cgroup of a job that has just ended."""
    try:
        return read_text(path)
    except OSError:
        return ""


def number(path: str) -> float:
    """The number at the start of a file. A unit or a time may follow it."""
    value = float(b"".join(read(path).split()[:1]))
    if not 0 <= value < math.inf:
        raise ValueError(f"it says {value}")
    return value


def replace(path: Path, data: bytes) -> None:
    """Write a file so that a crash leaves either the old one or the new one."""
    draft = path.with_name(f".{threading.current_thread().name}.draft")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def lock(path: Path) -> int:
    """Claim a file until the returned descriptor is closed or the process dies."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise SetupError(f"another collector is using {path.parent}") from None
    return fd
