"""NVIDIA cards through NVML: their energy, their MIG slices and the processes that use them."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from ..reading import Meter
from ..settings import Settings
from . import hwmon
from .base import Problem, Rescan, Sample, Slot
from .energy import Energy

_CHECK_DRIVER = "check the card and the driver with nvidia-smi; until then its energy is estimated"
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_SUPERCHIP = re.compile(r"(?<![^_])g[hb][23]00")  # GH200, GB200, GB300
_FIRST_CAP, _CAPS_PER_CARD, _CAPS_PER_GPU_INSTANCE = 3, 135, 9


def _ask(query: Callable[..., Any], *args: object, unless: tuple[int, ...]) -> Any:
    """The answer, or None for an error that only means there is no such thing."""
    try:
        return query(*args)
    except pynvml.NVMLError as error:
        if error.value in unless:
            return None
        raise


def _mig_files(minor: int, mig: object) -> tuple[str, ...]:
    """An instance's files in /dev/nvidia-caps, numbered as /proc/driver/nvidia-caps/mig-minors lists them."""
    gpu_instance = _ask(pynvml.nvmlDeviceGetGpuInstanceId, mig, unless=_UNSUPPORTED) or 0
    compute_instance = _ask(pynvml.nvmlDeviceGetComputeInstanceId, mig, unless=_UNSUPPORTED) or 0
    number = _FIRST_CAP + minor * _CAPS_PER_CARD + gpu_instance * _CAPS_PER_GPU_INSTANCE
    return f"nvidia-cap{number}", f"nvidia-cap{number + 1 + compute_instance}"


def _slots(handle: object, uuid: str, model: str) -> list[Slot]:
    minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    file = f"nvidia{minor}"
    mode = _ask(pynvml.nvmlDeviceGetMigMode, handle, unless=_UNSUPPORTED)
    if mode is None or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [Slot(uuid, uuid, 1, (file,), model)]
    whole = pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)  # one for each compute slice: 7, or 4 on an A30
    slots = []
    for index in range(whole):
        mig = _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index, unless=(pynvml.NVML_ERROR_NOT_FOUND,))
        if mig is not None:
            share = pynvml.nvmlDeviceGetAttributes(mig).computeInstanceSliceCount / whole
            files = (file, *_mig_files(minor, mig))
            slots.append(Slot(pynvml.nvmlDeviceGetUUID(mig), uuid, share, files, model, index))
    return slots


class Card:
    """A sensor of its own, so that a card that hangs in the driver does not hold up the others."""

    def __init__(self, index: int, energies: dict[str, Energy], on_module: bool) -> None:
        self.name = f"GPU {index}"
        self.handle: object = None
        self.lost = False  # it can be neither opened nor read
        self._index, self._energies, self._on_module = index, energies, on_module
        self._uuid = ""
        self._slots: list[Slot] = []
        self._problems: list[Problem] = []
        self._rescan = Rescan()
        self._seen_us = 0
        self._polled: float | None = None

    def read(self, now: float) -> Sample:
        self.lost = False
        if self._rescan.due(now):
            self._open()
        sample = Sample(slots=self._slots, problems=list(self._problems))
        if self._uuid:
            self._read_energy(now, sample)
            with suppress(pynvml.NVMLError):  # MIG and old cards do not tell; they are split by share held
                sample.gpu_busy_s[self._uuid] = self._busy_s(now)
        self.lost = bool(self._problems) and all(meter.energy_j is None for meter in sample.meters)
        return sample

    def _open(self) -> None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            model = (_ask(pynvml.nvmlDeviceGetName, handle, unless=_UNSUPPORTED) or "").lower().replace(" ", "_")
            self.handle, self._uuid = handle, uuid
            self._on_module |= bool(_SUPERCHIP.search(model))
            self._slots, self._problems = _slots(handle, uuid, model), []
        except pynvml.NVMLError as error:
            self._problems = [Problem(f"cannot open {self.name}: {error}", _CHECK_DRIVER)]

    def _read_energy(self, now: float, sample: Sample) -> None:
        counter_j = power_w = None
        fault = "its counter is stuck"
        # A superchip's counter covers the whole module, with its CPU and memory. Its power is the GPU's alone.
        if not self._on_module:
            with suppress(pynvml.NVMLError):
                counter_j = pynvml.nvmlDeviceGetTotalEnergyConsumption(self.handle) / 1000
        try:
            power_w = self._power_w()
        except pynvml.NVMLError as error:
            fault = str(error)
        energy = self._energies[self._uuid]
        energy_j = energy.update(now, counter_j, power_w)
        source = "nvml-power" if energy.from_power else "nvml"
        sample.meters.append(Meter(self._uuid, "gpu", source, energy_j, energy.epoch))
        if energy_j is None:
            sample.problems.append(Problem(f"cannot read {self._uuid}: {fault}", _CHECK_DRIVER))
        elif energy.from_power:
            sample.polls.append(self._poll)

    def _power_w(self) -> float:
        return float(pynvml.nvmlDeviceGetPowerUsage(self.handle) / 1000)

    def _poll(self, now: float) -> None:
        """Power at the readings alone would miss a job that runs between two of them."""
        self._energies[self._uuid].update(now, None, self._power_w())

    def _busy_s(self, now: float) -> dict[int, float]:
        # The driver stamps samples with the wall clock. After a step back, none would be newer than the last one seen.
        if self._seen_us > time.time_ns() // 1000:
            self._seen_us = 0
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
        self._root = settings.root
        self._open = False
        self._cards: list[Card] = []
        self._most_cards = 0
        self._energies: dict[str, Energy] = defaultdict(Energy)  # by UUID, since an index can change with the driver
        self._problems: list[Problem] = []
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        if self._rescan.due(now):
            self._problems = []
            self._scan()
        return Sample(parts=list(self._cards), gpu_count=self._most_cards, problems=list(self._problems))

    def _scan(self) -> None:
        try:
            if self._cards and all(card.lost for card in self._cards):
                self._close()  # a driver that was reloaded needs a fresh start
            opening = not self._open
            if opening:
                pynvml.nvmlInit()
                self._open = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self._close()
            absent = error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
            if not absent or (self._root / "proc/driver/nvidia").exists():
                remedy = "install the driver's own libnvidia-ml.so.1, and let this user open /dev/nvidia*"
                self._problems.append(Problem(f"NVML does not start: {error}", remedy))
            return
        if opening or count > len(self._cards):
            for energy in self._energies.values():
                energy.restart()
            on_module = any(label.startswith("Module Power") for label, _ in hwmon.power_meters(self._root))
            self._cards = [Card(index, self._energies, on_module) for index in range(count)]
        self._most_cards = max(self._most_cards, count)
        if count < self._most_cards:
            remedy = "if the card was taken out of Slurm too, restart the collector"
            self._problems.append(Problem("a card has gone, so Slurm's GPU numbers are unknown", remedy))

    def _close(self) -> None:
        if self._open:
            self._open = False
            for card in self._cards:
                card.handle = None  # the library is about to free it
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
