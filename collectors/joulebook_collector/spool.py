"""Batches on disk: `queue/` waits for the service, `refused/` for an admin."""

from __future__ import annotations

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import files

log = logging.getLogger(__name__)


def _batch_files(directory: Path) -> list[Path]:
    """Oldest first."""
    return [directory / name for name in sorted(os.listdir(directory)) if name.endswith(".json")]


class Spool:
    def __init__(self, directory: Path, limit_bytes: float) -> None:
        self._queue, self._refused = directory / "queue", directory / "refused"
        self._limit_bytes = limit_bytes
        for path in (directory, self._queue, self._refused):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def add(self, batch: dict[str, Any]) -> None:
        body = json.dumps(batch, separators=(",", ":"), allow_nan=False).encode()
        self._make_room(len(body))
        # Named by its last instant, so adding it again after a crash changes nothing.
        files.replace(self._queue / self._name(batch["t"][-1]), body)

    def waiting(self) -> list[Path]:
        return _batch_files(self._queue)

    def set_aside(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.replace(self._refused / path.name)

    def set_aside_after(self, t: float) -> None:
        for path in self.waiting():
            if path.name > self._name(t):
                self.set_aside(path)

    def _name(self, t: float) -> str:
        return f"{t:016.3f}.json"

    def _make_room(self, needed: int) -> None:
        sizes = {}
        for path in _batch_files(self._refused) + self.waiting():
            with suppress(FileNotFoundError):  # sent in the meantime
                status = path.stat()
                sizes[path] = max(status.st_size, status.st_blocks * 512)
        excess = sum(sizes.values()) + needed - self._limit_bytes
        for path, size in sizes.items():
            if excess <= 0:
                break
            log.error("the spool is full: dropping %s", path)
            path.unlink(missing_ok=True)
            excess -= size
