"""A machine's power model, for whatever no meter or scheduler measured."""

from typing import NamedTuple, Self

import numpy as np

from joulebook.core.accounting.specs import Machine, Spec
from joulebook.core.accounting.units import Floats

# The model keeps the rest of the host (fans, supplies, network) apart: CPU meters do not see it.
PARTS = ("cpu", "memory", "gpu", "rest")
CPU, MEMORY, GPU, REST = range(4)


class Fit(Spec):
    """What a machine's measured runs show. It holds while the machine has these `cores` and `gpus`."""

    date: str
    runs: int
    cores: int
    gpus: int
    idle_w: float
    busy_w: float
    use: float
    gpu_w: float


class Model(NamedTuple):
    """Watts for a node or a card: idle, and above idle. Each is one figure, or one for each element."""

    idle_w: float | Floats
    rest_w: float | Floats  # a part of idle_w
    busy_w: float | Floats  # with every core busy
    use: float | Floats  # of the cores held, where nothing says
    memory_idle_w: float | Floats
    memory_w: float | Floats
    gpu_idle_w: float | Floats
    gpu_w: float | Floats

    @classmethod
    def of(cls, m: Machine, fit: Fit | None = None) -> Self:
        rated = cls(
            m.idle_w,
            m.rest_w,
            max(m.cpu_tdp_w - m.idle_w, 0),
            m.assumed_use,
            m.memory_idle_w,
            m.assumed_use * max(m.memory_tdp_w - m.memory_idle_w, 0),
            m.gpu_idle_w,
            m.assumed_use * (m.gpu_tdp_w - m.gpu_idle_w),
        )
        if fit is None:
            return rated
        gpu_idle_w = min(m.gpu_idle_w, fit.gpu_w)
        host = {"idle_w": fit.idle_w, "rest_w": min(m.rest_w, fit.idle_w), "busy_w": fit.busy_w, "use": fit.use}
        return rated._replace(**host, gpu_idle_w=gpu_idle_w, gpu_w=fit.gpu_w - gpu_idle_w)


def estimate(m: Model, cpu: Floats, memory: Floats, gpu: Floats, busy: Floats) -> tuple[Floats, Floats]:
    """Share held x (idle + (full - idle) x use) for each of `PARTS`: the idle term and the other.

    Shares are in nodes and cards, and `busy` in busy nodes. Shares give W; shares x ms give mJ.
    """
    idle = [cpu * (m.idle_w - m.rest_w), memory * m.memory_idle_w, gpu * m.gpu_idle_w, cpu * m.rest_w]
    above = [busy * m.busy_w, memory * m.memory_w, gpu * m.gpu_w, np.zeros_like(cpu)]
    return np.array(idle), np.array(above)
