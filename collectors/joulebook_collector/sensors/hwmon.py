"""What the meters under /sys/class/hwmon have in common."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from .. import files
from ..reading import Kind, Meter
from .base import Fault, Problem, Sample
from .energy import Energy


def devices(root: Path, driver: str) -> Iterator[Path]:
    """Find devices by their driver's name, since their numbers change between boots."""
    for hwmon in sorted(root.glob("sys/class/hwmon/hwmon*")):
        if driver in (files.text_or_empty(hwmon / "name"), files.text_or_empty(hwmon / "device/name")):
            yield hwmon


def power_files(hwmon: Path) -> list[str]:
    """The files with a device's power, the present one before the average. Older drivers keep them in `device/`."""
    paths = (place / name for name in ("power1_input", "power1_average") for place in (hwmon, hwmon / "device"))
    return [str(path) for path in paths if path.exists()]


def power_meters(root: Path) -> Iterator[tuple[str, list[str]]]:
    """The label and files of each of ACPI's meters."""
    for hwmon in devices(root, "power_meter"):
        yield (
            files.text_or_empty(hwmon / "power1_oem_info") or files.text_or_empty(hwmon / "device/power1_oem_info"),
            power_files(hwmon),
        )


def power_w(paths: list[str]) -> float:
    """The power in the first of these files that gives more than 0 W."""
    fault: Exception = Fault("it gives no power above 0 W")
    for path in paths:
        try:
            if (microwatts := int(files.read(path))) > 0:
                return microwatts / 1e6
        except (OSError, ValueError) as error:
            fault = error
    raise fault


class Polled:
    """A component whose power is quick to read, and so is integrated between the readings too."""

    def __init__(self, meter_id: str, kind: Kind, source: str) -> None:
        self.name = meter_id
        self._meter = Meter(meter_id, kind, source, None)
        self._energy = Energy()
        self.paths: list[str] = []

    def read(self, now: float) -> Sample:
        sample, energy_j = Sample(), None
        try:
            energy_j = self._energy.update(now, None, power_w(self.paths))
            sample.polls.append(self._poll)
        except (OSError, ValueError, Fault) as error:
            self._energy.restart()
            remedy = "check its driver (dmesg); until then its energy is estimated"
            sample.problems.append(Problem.of(self._meter.id, error, remedy))
        sample.meters.append(self._meter._replace(energy_j=energy_j, epoch=self._energy.epoch))
        return sample

    def _poll(self, now: float) -> None:
        self._energy.update(now, None, power_w(self.paths))
