"""Finds and loads a real NVIDIA card with nothing but its driver.

As a script, it keeps a card busy: `python real_gpu.py UUID SECONDS`.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import sys
import time
from contextlib import contextmanager

import pynvml

# Each thread runs n dependent multiply-adds, and stores the result so that they are not optimised away.
KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry burn(.param .u64 result, .param .u32 rounds)
{
    .reg .pred %more;
    .reg .u32 %left;
    .reg .u64 %where;
    .reg .f32 %x;
    ld.param.u64 %where, [result];
    ld.param.u32 %left, [rounds];
    cvta.to.global.u64 %where, %where;
    mov.f32 %x, 0f3F800000;
AGAIN:
    fma.rn.f32 %x, %x, 0f3F7FF000, 0f3F000000;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra AGAIN;
    st.global.f32 [%where], %x;
    ret;
}
"""


@contextmanager
def _cards():
    """Handles by UUID, in the order of /dev/nvidiaN."""
    pynvml.nvmlInit()
    try:
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        yield {pynvml.nvmlDeviceGetUUID(h): h for h in sorted(handles, key=pynvml.nvmlDeviceGetMinorNumber)}
    finally:
        pynvml.nvmlShutdown()


def energy_j(uuid: str) -> float:
    """The card's own counter, read without the collector."""
    with _cards() as cards:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(cards[uuid]) / 1000


def first_card() -> str:
    """The UUID of Slurm's GPU 0. Skips the calling test unless that card has an energy counter."""
    import pytest  # not needed by the script

    try:
        with _cards() as cards:
            uuid = next(iter(cards))
        energy_j(uuid)
    except (pynvml.NVMLError, StopIteration) as error:
        pytest.skip(f"needs a real NVIDIA GPU with an energy counter: {error}")
    return uuid


@contextmanager
def card_to_ourselves():
    """`first_card`, once no parallel test is using it."""
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield first_card()


def load_command(uuid: str, seconds: float) -> list[str]:
    return [sys.executable, os.path.abspath(__file__), uuid, str(seconds)]


def load(uuid: str, seconds: float) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *args: object) -> None:
        if code := getattr(cuda, name)(*args):
            raise RuntimeError(f"{name} failed with CUDA error {code}")

    device, result, rounds = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_uint32(200_000)
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), KERNEL)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"burn")
    call("cuMemAlloc_v2", ctypes.byref(result), ctypes.c_size_t(4))
    parameters = (ctypes.c_void_p * 2)(ctypes.addressof(result), ctypes.addressof(rounds))
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        call("cuLaunchKernel", kernel, 2048, 1, 1, 256, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")


if __name__ == "__main__":
    load(sys.argv[1], float(sys.argv[2]))
