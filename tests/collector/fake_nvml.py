"""A stand-in for libnvidia-ml, scripted by the files that `FakeNode` keeps in ROOT/nvml.

It takes the place of the C library, not of pynvml, so the real bindings run with their own names,
structures and exceptions. A function that it lacks is NVML_ERROR_FUNCTION_NOT_FOUND, as with an old driver.
"""

from __future__ import annotations

import ctypes
import json
import os
import time
from functools import lru_cache

import pynvml

MIG_STRIDE = 16  # a handle is 16 x (card + 1), plus slice + 1 for a MIG device
STEP_S = 0.1  # the energy counter moves this often
_parse = lru_cache(maxsize=64)(json.loads)


def true_energy_mj(card: dict, at: float) -> float:
    return card["energy_mj"] + card["rate_w"] * 1000 * (at - card["since"])


def energy_mj(card: dict) -> int:
    """What the counter shows. It moves in steps, so it lags the energy drawn."""
    last_step = time.monotonic() // STEP_S * STEP_S
    return round(true_energy_mj(card, last_step) if last_step >= card["since"] else card["energy_mj"] - card["lag_mj"])


def _device_call(method):
    """Resolve the handle, act out scripted faults, and pass `byref` arguments as the objects themselves."""

    def call(self, handle, *args):
        address = ctypes.addressof(handle.contents) if handle else 0
        if not self.opened:
            return pynvml.NVML_ERROR_UNINITIALIZED
        if not address:
            return pynvml.NVML_ERROR_INVALID_ARGUMENT
        index, mig = divmod(address - MIG_STRIDE, MIG_STRIDE)
        while (card := self.card(index))["hang"]:
            time.sleep(0.02)
        error = card["errors"].get(method.__name__) or card["errors"].get("*")
        device = {**card, **card["mig"][mig - 1]} if mig else card
        return error or method(self, device, *(getattr(arg, "_obj", arg) for arg in args)) or 0

    return call


def _point(handle, address: int) -> None:
    ctypes.c_void_p.from_buffer(handle).value = address


class Library:
    def __init__(self, root) -> None:
        self.directory = os.path.join(root, "nvml")
        self.opened = 0

    def card(self, index: int) -> dict:
        fd = os.open(f"{self.directory}/{index}.json", os.O_RDONLY)
        try:
            return _parse(os.read(fd, 65536))
        finally:
            os.close(fd)

    def nvmlInitWithFlags(self, flags):
        if not os.path.isdir(self.directory):
            return pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        if os.path.exists(f"{self.directory}/init_error"):
            with open(f"{self.directory}/init_error") as file:
                return int(file.read())
        self.opened += 1
        return 0

    def nvmlShutdown(self):
        if not self.opened:
            return pynvml.NVML_ERROR_UNINITIALIZED
        self.opened -= 1
        return 0

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = sum(name.endswith(".json") for name in os.listdir(self.directory))
        return 0 if self.opened else pynvml.NVML_ERROR_UNINITIALIZED

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        if not os.path.exists(f"{self.directory}/{index.value}.json"):
            return pynvml.NVML_ERROR_INVALID_ARGUMENT
        if not self.opened:
            return pynvml.NVML_ERROR_UNINITIALIZED
        while self.card(index.value)["hang"]:
            time.sleep(0.02)
        _point(handle._obj, (index.value + 1) * MIG_STRIDE)
        return self.card(index.value)["errors"].get("*", 0)

    @_device_call
    def nvmlDeviceGetUUID(self, device, buffer, size):
        buffer.value = device["uuid"].encode()

    @_device_call
    def nvmlDeviceGetName(self, card, buffer, size):
        buffer.value = card["name"].encode()

    @_device_call
    def nvmlDeviceGetGpuInstanceId(self, device, number):
        number.value = device["gpu_instance"]

    @_device_call
    def nvmlDeviceGetComputeInstanceId(self, device, number):
        number.value = 0

    @_device_call
    def nvmlDeviceGetMinorNumber(self, card, minor):
        minor.value = card["minor"]

    @_device_call
    def nvmlDeviceGetTotalEnergyConsumption(self, card, energy):
        if not card["counter"]:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        energy.value = energy_mj(card)

    @_device_call
    def nvmlDeviceGetPowerUsage(self, card, power):
        power.value = round(card["power_w"] * 1000)

    @_device_call
    def nvmlDeviceGetProcessUtilization(self, card, samples, count, last_seen):
        if card["mig"] is not None:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        # A running process has a new sample each time. One with a timestamp of its own has ended, and stays buffered.
        now_us = time.time_ns() // 1000
        stamped = [(*process, now_us)[:3] for process in card["processes"]]
        newer = [(pid, percent, stamp_us) for pid, percent, stamp_us in stamped if stamp_us > last_seen.value]
        if not newer:
            return pynvml.NVML_ERROR_NOT_FOUND
        if samples is None or count.value < len(newer):
            count.value = 100  # the driver asks for room for its whole buffer
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        count.value = len(newer)
        for sample, values in zip(samples, newer):
            sample.pid, sample.smUtil, sample.timeStamp = values

    @_device_call
    def nvmlDeviceGetMigMode(self, card, current, pending):
        if not card["slices"]:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        current.value = card["mig"] is not None
        pending.value = card.get("mig_pending", current.value)

    @_device_call
    def nvmlDeviceGetMaxMigDeviceCount(self, card, count):
        count.value = card["slices"]

    @_device_call
    def nvmlDeviceGetMigDeviceHandleByIndex(self, card, index, handle):
        if index.value >= len(card["mig"] or ()) or not card["mig"][index.value]["size"]:
            return pynvml.NVML_ERROR_NOT_FOUND
        _point(handle, (card["index"] + 1) * MIG_STRIDE + index.value + 1)

    @_device_call
    def nvmlDeviceGetAttributes_v2(self, device, attributes):
        if "size" not in device:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        attributes.gpuInstanceSliceCount = attributes.computeInstanceSliceCount = device["size"]


def install(root, assign=setattr) -> None:
    """Put the stand-in under pynvml. Pass `monkeypatch.setattr` to have that undone."""
    assign(pynvml, "nvmlLib", Library(root))
    assign(pynvml, "_nvmlGetFunctionPointer_cache", {})
