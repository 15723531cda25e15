"""What the command line can set."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

NODE_METERS = ("cray", "redfish", "ipmi", "acpi")  # the best first


class SetupError(Exception):
    """Something that an admin has to mend; the message says how."""


class FileMeter(NamedTuple):
    name: str
    scale: float
    unit: str  # "W" or "J"
    path: str


def _default_spool() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/joulebook-collector")
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "joulebook-collector")


@dataclass(frozen=True)
class Settings:
    url: str | None = None
    token_file: Path | None = None
    ca_file: Path | None = None
    allow_plain_http: bool = False
    node: str = field(default_factory=lambda: socket.gethostname().partition(".")[0])
    spool: Path = field(default_factory=_default_spool)
    spool_mb: float = 512
    run_dir: Path = Path("/run/joulebook")
    root: Path = Path("/")
    interval: float = 10
    push_interval: float = 300
    flush: float | None = None
    gpu_order: str = "auto"
    cray_accels: Sequence[int] = ()
    node_meters: Sequence[str] = NODE_METERS
    file_meters: Sequence[FileMeter] = field(default_factory=list)
    redfish_url: str | None = None
    redfish_user: str | None = None
    redfish_password_file: Path | None = None
    redfish_ca_file: Path | None = None
