"""Keeps the readings that are not in a batch yet. Each is written at once, so that a kill does not lose it."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable
from pathlib import Path

from . import files
from .batches import batches
from .reading import Reading
from .spool import Spool

log = logging.getLogger(__name__)

FULL = 100  # readings; this limits the memory used when pushes are rare
KEPT_WHILE_DISK_FAILS = 1000


class Journal:
    def __init__(self, path: Path, node: str, spool: Spool) -> None:
        self._node, self._spool = node, spool
        self._fd = files.lock(path)
        self._readings: deque[Reading] = deque(maxlen=KEPT_WHILE_DISK_FAILS)
        for line in path.read_bytes().split(b"\n")[1:]:
            try:
                self._readings.append(Reading.decode(line))
            except (ValueError, TypeError):
                log.warning("skipping a damaged reading in %s", path)

    @property
    def last_t(self) -> float:
        return self._readings[-1].t if self._readings else 0

    @property
    def full(self) -> bool:
        return len(self._readings) >= FULL

    def append(self, reading: Reading) -> None:
        self._readings.append(reading)
        # The line break comes first, so a line that a crash cut short cannot spoil the next one.
        os.write(self._fd, b"\n" + reading.encode())

    def seal(self) -> None:
        """Move the readings to the spool, keeping the last as the first of the next batch."""
        if len(self._readings) < 2:
            return
        os.fsync(self._fd)  # after a power cut from here on, the same batches are made again
        for batch in batches(self._node, list(self._readings)):
            self._spool.add(batch)
        self._rewrite([self._readings[-1]])

    def move(self, move: Callable[[float], float]) -> None:
        moved = [reading.moved(move) for reading in self._readings]
        if moved != list(self._readings):
            self._rewrite(moved)

    def clear(self) -> None:
        self._rewrite([])

    def close(self) -> None:
        os.close(self._fd)

    def _rewrite(self, readings: list[Reading]) -> None:
        self._readings = deque(readings, KEPT_WHILE_DISK_FAILS)
        os.ftruncate(self._fd, 0)
        os.write(self._fd, b"".join(b"\n" + reading.encode() for reading in readings))
        os.fsync(self._fd)
