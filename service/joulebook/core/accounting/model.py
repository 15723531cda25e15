"""A machine's power model, for whatever no meter or scheduler measured."""

from typing import NamedTuple, Self

import numpy as np

from joulebook.core.accounting.specs import Machine, Spec
from joulebook.core.accounting.units import Floats


class Parts(NamedTuple):
    """The parts of a node in the model. An array that is "by part" has a row for each, in this order."""

    cpu: Floats
    memory: Floats
    gpu: Floats
    rest: Floats  # fans, power supplies and network, which CPU meters do not see


PARTS = Parts._fields
CPU, REST = PARTS.index("cpu"), PARTS.index("rest")


class Fit(Spec):
    """Figures fitted to a machine's measured runs. They apply only while it has these `cores` and `gpus`."""

    date: str
    runs: int
    cores: int
    gpus: int
    idle_w: float
    busy_w: float
    use: float
    gpu_w: float


class Model(NamedTuple):
    """The watts of a node or a card when idle, and above idle. Each field is one number or an array of them."""

    idle_w: float | Floats
    rest_w: float | Floats  # a part of idle_w
    busy_w: float | Floats  # above idle, with every core busy
    use: float | Floats  # the fraction of the held cores that is assumed busy, where nobody measured it
    memory_idle_w: float | Floats
    memory_w: float | Floats
    gpu_idle_w: float | Floats
    gpu_w: float | Floats
    reserves_memory: float | Floats = 0  # 1 if it does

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
            bool(m.reserves_memory),
        )
        if fit is None:
            return rated
        gpu_idle_w = min(m.gpu_idle_w, fit.gpu_w)
        host = {"idle_w": fit.idle_w, "rest_w": min(m.rest_w, fit.idle_w), "busy_w": fit.busy_w, "use": fit.use}
        return rated._replace(**host, gpu_idle_w=gpu_idle_w, gpu_w=fit.gpu_w - gpu_idle_w)


def host_share(cpu: Floats, memory: Floats, reserves_memory: float | Floats) -> Floats:
    """The part of the host that a run keeps from others. Where memory is reserved, that can be more than its cores'."""
    return np.where(reserves_memory, np.maximum(cpu, memory), cpu)


def estimate(m: Model, cpu: Floats, memory: Floats, gpu: Floats, busy: Floats) -> tuple[Floats, Floats]:
    """Return the idle draw and the draw above idle, each by part.

    Together they are share held x (idle + (full - idle) x use). `cpu`, `memory` and `busy` are in nodes, and `gpu` in
    cards. The result is in W, or in mJ if the shares have been multiplied by ms.
    """
    host = host_share(cpu, memory, m.reserves_memory)
    idle = Parts(host * (m.idle_w - m.rest_w), memory * m.memory_idle_w, gpu * m.gpu_idle_w, rest=host * m.rest_w)
    above = Parts(busy * m.busy_w, memory * m.memory_w, gpu * m.gpu_w, rest=np.zeros_like(cpu))
    return np.array(idle), np.array(above)
