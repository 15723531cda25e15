"""Keeps batches on disk.

Those in `queue/` are ready to send, those in `held/` wait until the clock can be trusted, and those in `refused/`
need an admin.
"""

from __future__ import annotations

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import files
from .clock import Correction

log = logging.getLogger(__name__)


def _batch_files(directory: Path) -> list[Path]:
    """Oldest first."""
    return [directory / name for name in sorted(os.listdir(directory)) if name.endswith(".json")]


def _encode(batch: dict[str, Any]) -> bytes:
    return json.dumps(batch, separators=(",", ":"), allow_nan=False).encode()


def _name(batch: dict[str, Any]) -> str:
    """A batch is named by its last instant, so adding it again after a crash changes nothing."""
    return f"{batch['t'][-1]:016.3f}"


class Spool:
    def __init__(self, directory: Path, limit_bytes: float) -> None:
        self._queue, self._held, self._refused = directory / "queue", directory / "held", directory / "refused"
        self._limit_bytes = limit_bytes
        self.hold_for_boot: str | None = None  # while set, new batches are held under this boot's id
        for path in (directory, self._queue, self._held, self._refused):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def add(self, batch: dict[str, Any]) -> None:
        body = _encode(batch)
        self._make_room(len(body))
        if self.hold_for_boot:
            files.replace(self._held / f"{_name(batch)}.{self.hold_for_boot}.json", body)
        else:
            files.replace(self._queue / f"{_name(batch)}.json", body)

    def release(self, boot: str, correction: Correction) -> None:
        """Move the held batches to the queue, and correct the timestamps of those from this boot."""
        for path in _batch_files(self._held):
            try:
                batch = json.loads(path.read_bytes())
                if path.name.endswith(f".{boot}.json"):
                    batch["t"] = [correction.apply(t) for t in batch["t"]]
                    for job in batch["jobs"]:
                        job.update({edge: correction.apply(job[edge]) for edge in ("start", "end") if edge in job})
                elif batch["t"][-1] > correction.since + correction.shift_s:
                    raise ValueError("an earlier boot stamped it ahead of this one, by an unknown amount")
            except FileNotFoundError:  # dropped from a full spool
                continue
            except (OSError, ValueError, TypeError, LookupError) as error:
                log.error("%s is set aside: %s", path, error)
                self.set_aside(path)
                continue
            files.replace(self._queue / f"{_name(batch)}.json", _encode(batch))
            path.unlink(missing_ok=True)

    def waiting(self) -> list[Path]:
        return _batch_files(self._queue)

    def unsent(self) -> int:
        return len(self.waiting()) + len(_batch_files(self._held))

    def set_aside(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.replace(self._refused / path.name)

    def _make_room(self, needed: int) -> None:
        sizes = {}
        for path in _batch_files(self._refused) + self.waiting() + _batch_files(self._held):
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
