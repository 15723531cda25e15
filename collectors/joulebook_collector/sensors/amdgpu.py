"""AMD's cards through hwmon, which needs no ROCm. A card is known by its PCI address."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .. import files
from ..reading import Meter
from ..settings import Settings
from . import hwmon
from .base import Problem, Rescan, Sample, Slot

MI250 = ("0x7408", "0x740c")  # PCI device ids
MI300A = "0x74a0"
APU_SOURCE = "amdgpu-apu"  # its power includes the CPU's and the memory's


class Die(NamedTuple):
    """What the driver and the scheduler call one GPU."""

    address: str
    uuid: str  # as ROCR_VISIBLE_DEVICES spells it
    model: str
    minor: int  # of /dev/dri/renderD*
    partitioned: bool
    paths: list[str]


def _die(monitor: Path) -> Die | None:
    device = (monitor / "device").resolve()
    model = files.text_or_empty(device / "device")
    # Only graphics inside a processor have a northbridge voltage. Their power is the package's, as in RAPL.
    if model != MI300A and files.text_or_empty(monitor / "in1_label") == "vddnb":
        return None
    minor = min((int(node.name.removeprefix("renderD")) for node in device.glob("drm/renderD*")), default=0)
    partitioned = files.text_or_empty(device / "current_compute_partition") in ("DPX", "TPX", "QPX", "CPX")
    unique_id = files.text_or_empty(device / "unique_id")
    return Die(
        device.name,
        f"GPU-{unique_id}" if unique_id else device.name,
        model,
        minor,
        partitioned,
        hwmon.power_files(monitor),
    )


def _cards(dies: list[Die]) -> list[list[Die]]:
    """An MI250 is two neighbours on the bus. The first reports the power of both, the second 0 or nothing."""
    cards: list[list[Die]] = []
    for die in dies:
        if cards and die.model in MI250 and [other.model for other in cards[-1]] == [die.model]:
            cards[-1].append(die)
        else:
            cards.append([die])
    return cards


class AmdGpu:
    name = "amdgpu"

    def __init__(self, settings: Settings) -> None:
        self._root = settings.root
        self._meters: dict[str, hwmon.Polled] = {}
        self._dies: dict[str, Die] = {}
        self._slots: list[Slot] = []
        self._problems: list[Problem] = []
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if self._rescan.due(now):
            self._scan()
        sample = Sample(slots=self._slots, problems=list(self._problems), parts=list(self._meters.values()))
        if any(die.model == MI300A for die in self._dies.values()):
            # These say that the cards' power has that energy already, so the service must not estimate it as well.
            sample.meters.append(Meter("CPU inside MI300A", "cpu", APU_SOURCE, 0))
            sample.meters.append(Meter("memory inside MI300A", "memory", APU_SOURCE, 0))
        return sample

    def _scan(self) -> None:
        # A die that has gone keeps its place, or every later number would point at its neighbour.
        self._dies = {address: die._replace(paths=[]) for address, die in self._dies.items()}
        self._dies.update({die.address: die for die in map(_die, hwmon.devices(self._root, "amdgpu")) if die})
        cards = {f"AMD-{dies[0].address}": dies for dies in _cards(sorted(self._dies.values()))}
        self._problems = []
        if any(dies[0].model in MI250 and len(dies) == 1 for dies in cards.values()):
            remedy = "check the cards with amd-smi; until then their energy is estimated"
            self._problems.append(Problem("an MI250 lacks one of its two dies, so the pairs are unknown", remedy))
            cards = {}
        meters, slots = {}, []
        for card, dies in cards.items():
            source = APU_SOURCE if dies[0].model == MI300A else self.name
            meters[card] = self._meters.get(card) or hwmon.Polled(card, "gpu", source)
            meters[card].paths = [path for die in dies for path in die.paths]
            slots += [Slot(die.uuid, card, 1 / len(dies), (f"renderD{die.minor}",)) for die in dies]
        self._meters, self._slots = meters, slots
        if any(die.partitioned for die in self._dies.values()):
            remedy = "use SPX mode; until then a job holds an even part of each card"
            self._problems.append(Problem("AMD cards are partitioned, so their GPU numbers are unknown", remedy))
            self._slots = []
