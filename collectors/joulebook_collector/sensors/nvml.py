"""NVIDIA cards through NVML: their energy, their MIG slices and the processes that use them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from ..reading import Meter
from ..settings import Settings
from .base import Problem, Rescan, Sample, Slot
from .energy import Energy

_CHECK_DRIVER = "check the card and the driver with nvidia-smi; until then its energy is estimated"


def _ask(query: Callable[..., Any], *args: object, unless: tuple[int, ...]) -> Any:
    """The answer, or None for an error that only means there is no such thing."""
    try:
        return query(*args)
    except pynvml.NVMLError as error:
        if error.value in unless:
            return None
        raise


def _slots(handle: object, uuid: str) -> list[Slot]:
    mode = _ask(pynvml.nvmlDeviceGetMigMode, handle, unless=(pynvml.NVML_ERROR_NOT_SUPPORTED,))
    if mode is None or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [Slot(uuid, uuid, 1)]
    whole = pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)  # one for each compute slice: 7, or 4 on an A30
    slots = []
    for index in range(whole):
        mig = _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index, unless=(pynvml.NVML_ERROR_NOT_FOUND,))
        if mig is not None:
            slices = pynvml.nvmlDeviceGetAttributes(mig).computeInstanceSliceCount
            slots.append(Slot(pynvml.nvmlDeviceGetUUID(mig), uuid, slices / whole))
    return slots


class Card:
    def __init__(self, uuid: str) -> None:
        self.uuid = uuid
        self.handle: object = None
        self.energy = Energy()
        self._seen_us = 0
        self._polled: float | None = None

    def read(self, now: float, sample: Sample) -> None:
        values: list[float | None] = []
        fault = "its counter is stuck"
        for query in (pynvml.nvmlDeviceGetTotalEnergyConsumption, pynvml.nvmlDeviceGetPowerUsage):
            try:
                values.append(query(self.handle) / 1000)  # from mJ and mW
            except pynvml.NVMLError as error:
                values.append(None)
                fault = str(error)
        energy_j = self.energy.update(now, *values)
        source = "nvml-power" if self.energy.from_power else "nvml"
        sample.meters.append(Meter(self.uuid, "gpu", source, energy_j, self.energy.epoch))
        if energy_j is None:
            sample.problems.append(Problem(f"cannot read {self.uuid}: {fault}", _CHECK_DRIVER))
        elif self.energy.from_power:
            sample.polls.append(self._poll)
        with suppress(pynvml.NVMLError):  # MIG and old cards do not tell; they are split by share held
            sample.gpu_busy_s[self.uuid] = self._busy_s(now)

    def _poll(self, now: float) -> None:
        """Power at the readings alone would miss a job that runs between two of them."""
        self.energy.update(now, None, pynvml.nvmlDeviceGetPowerUsage(self.handle) / 1000)

    def _busy_s(self, now: float) -> dict[int, float]:
        # An idle card answers "not found", or a success with no samples, which pynvml raises as well.
        idle = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS)
        found = _ask(pynvml.nvmlDeviceGetProcessUtilization, self.handle, self._seen_us, unless=idle)
        percents = defaultdict(list)
        for entry in found or ():
            if entry.pid and entry.smUtil <= 100:  # drivers pad the list with empty and wild entries
                percents[entry.pid].append(entry.smUtil)
                self._seen_us = max(self._seen_us, entry.timeStamp)
        span_s = 0 if self._polled is None else now - self._polled
        self._polled = now
        return {pid: sum(values) / len(values) / 100 * span_s for pid, values in percents.items()}


class Nvml:
    """NVML stays open between readings, or an idle driver may unload and restart its counters."""

    name = "nvml"

    def __init__(self, settings: Settings) -> None:
        self._order = settings.gpu_order
        self._driver = settings.root / "proc/driver/nvidia"
        self._open = False
        self._cards: dict[str, Card] = {}
        self._slots: list[Slot] = []
        self._problems: list[Problem] = []
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if self._rescan.due(now):
            self._problems = []
            self._scan()
        sample = Sample(slots=self._slots, problems=list(self._problems))
        for card in self._cards.values():
            card.read(now, sample)
        return sample

    def _scan(self) -> None:
        try:
            if not self._open:
                pynvml.nvmlInit()
                self._open = True
                for card in self._cards.values():
                    card.energy.restart()
            self._list_cards()
        except pynvml.NVMLError as error:
            self._close()
            absent = error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
            if not absent or self._driver.exists():
                remedy = "install the driver's own libnvidia-ml.so.1, and let this user open /dev/nvidia*"
                self._problems.append(Problem(f"NVML does not start: {error}", remedy))

    def _close(self) -> None:
        if self._open:
            self._open = False
            for card in self._cards.values():
                card.handle = None  # the library has freed it
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _list_cards(self) -> None:
        count = pynvml.nvmlDeviceGetCount()
        found = []
        for index in range(count):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                self._cards.setdefault(uuid, Card(uuid)).handle = handle
                rank = pynvml.nvmlDeviceGetMinorNumber(handle) if self._order == "minor" else index
                found.append((rank, _slots(handle, uuid)))
            except pynvml.NVMLError as error:
                self._problems.append(Problem(f"cannot open GPU {index}: {error}", _CHECK_DRIVER))
        # With a card missing, every later number would point at its neighbour.
        if len(found) == count:
            self._slots = [slot for _, slots in sorted(found) for slot in slots]
        elif not found:
            self._close()  # a driver that was reloaded wants a fresh start
