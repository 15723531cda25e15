"""A machine's power model, for whatever no meter or scheduler measured."""

import numpy as np

from joulebook.core.specs import Machine
from joulebook.core.units import Floats

# The model keeps the rest of the host (fans, supplies, network) apart: CPU meters do not see it.
PARTS = ("cpu", "memory", "gpu", "rest")
CPU, MEMORY, GPU, REST = range(4)


def estimate(machine: Machine, cpu: Floats, memory: Floats, gpu: Floats, cpu_use: Floats) -> tuple[Floats, Floats]:
    """Share held x (idle + (TDP - idle) x use) for each of `PARTS`: the idle term and the other.

    Shares are in nodes and cards, and `cpu_use` in busy nodes. Shares give W; shares x ms give mJ.
    """
    m = machine
    idle = [cpu * (m.idle_w - m.rest_w), memory * m.memory_idle_w, gpu * m.gpu_idle_w, cpu * m.rest_w]
    above = [
        cpu_use * max(m.cpu_tdp_w - m.idle_w, 0),
        memory * m.assumed_use * max(m.memory_tdp_w - m.memory_idle_w, 0),
        gpu * m.assumed_use * (m.gpu_tdp_w - m.gpu_idle_w),
        np.zeros_like(cpu),
    ]
    return np.array(idle), np.array(above)
