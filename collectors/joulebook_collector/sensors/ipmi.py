"""The node's power from its own BMC, by IPMI DCMI, through whichever of three tools is installed."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from ..settings import Settings
from .background import TIMEOUT_S, Background, Source
from .base import Fault, Problem, Rescan, Sample

DEVICES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")  # the tools try all three
COMMANDS = (
    ("ipmitool", "dcmi", "power", "reading"),
    ("ipmi-dcmi", "--get-system-power-statistics"),
    ("ipmiutil", "dcmi", "power"),
)
# The average is not used, since the BMC may take it over anything from a second to a month.
_POWER = re.compile(r"(?:Instantaneous power reading|Current Power)\s*:\s*(\d+) Watts")
_STATE = re.compile(r"(?:Power reading state is|Power Measurement)\s*:[ \t]*(.*\S)")
_REMEDY = "try `ipmitool dcmi power reading`; if this BMC has no power sensor, leave ipmi out of --node-meters"


def parse_w(output: str) -> float:
    power, state = _POWER.search(output), _STATE.search(output)
    if not power or not state:
        raise Fault("the tool printed no power reading")
    if state[1].lower() not in ("activated", "active"):
        raise Fault(f"its power reading is {state[1].lower()}", "turn on DCMI power readings in the BMC's settings")
    return float(power[1])


class Ipmi:
    name = "ipmi"

    def __init__(self, settings: Settings) -> None:
        self._places = [settings.root / place for place in DEVICES]
        self._device: Path | None = None
        self._meter = Background(Source(self.name, "node", self.name, _REMEDY), self._ask_w)
        self._commands: list[tuple[str, ...]] = []
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if not self._commands and self._rescan.due(now):
            self._device = next((place for place in self._places if place.exists()), None)
            self._commands = [command for command in COMMANDS if self._device and shutil.which(command[0])]
        if self._commands:
            return self._meter.read(now)
        if self._device:
            return Sample(notes=[Problem("a BMC, but no tool to ask it", "install ipmitool, FreeIPMI or ipmiutil")])
        return Sample()

    def _ask_w(self) -> float:
        if self._device and not os.access(self._device, os.R_OK | os.W_OK):
            raise Fault(f"may not open {self._device}", "run as root, or give this user the device by a udev rule")
        try:
            return parse_w(self._run(self._commands[0]))
        except (Fault, OSError):
            self._commands = self._commands[1:] + self._commands[:1]  # some BMCs work with only one of the tools
            raise

    def _run(self, command: tuple[str, ...]) -> str:
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise Fault(f"{command[0]} did not answer within {TIMEOUT_S} s") from None
        # ipmiutil goes on to ask for the power limit, and may fail on that after a good reading.
        if done.returncode and not _POWER.search(done.stdout):
            raise Fault(f"{command[0]} failed: {' '.join((done.stderr or done.stdout).split())[-200:]}")
        return done.stdout
