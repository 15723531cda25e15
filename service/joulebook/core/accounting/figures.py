"""What a scheduler's figure for the energy of whole nodes can be believed to say."""

from typing import NamedTuple

import numpy as np

from joulebook.core.accounting.model import PARTS, Model, Parts, estimate
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.units import SECOND, Bools, Floats


class Figure(NamedTuple):
    mj: Floats  # NaN if there is none
    covers: Bools  # by part


def as_given(mj: Floats, machine: Machine) -> Figure:
    covers = np.array([part not in machine.reported_excludes for part in PARTS])
    return Figure(mj, covers[:, None].repeat(len(mj), axis=1))


def for_nodes(mj: Floats, nodes: Floats, ms: Floats, busy_ms: Floats, power: Model, machine: Machine) -> Figure:
    """Check each figure against what its nodes can draw in that time, and drop one that is more.

    On nodes with GPUs, a figure below the idle power has two explanations: its meters cannot see the GPUs, or the nodes
    draw less than the site file says. The nearer one is taken, and under the second the figure is raised to that power.
    """
    mj, covers = as_given(np.where(mj > machine.limit_w * nodes * (ms + SECOND), np.nan, mj), machine)
    if not machine.gpus or "gpu" in machine.reported_excludes:
        return Figure(mj, covers)
    node_ms = nodes * ms
    idle, above = estimate(power, node_ms, node_ms, node_ms * machine.gpus, np.nan_to_num(busy_ms))
    idle, busy_mj = idle * covers, Parts(*above).cpu
    idle_mj = idle.sum(axis=0)
    with_gpus = idle_mj + busy_mj
    without_gpus = with_gpus - Parts(*idle).gpu
    blind_to_gpus = mj < np.minimum(idle_mj, np.sqrt(with_gpus * without_gpus))
    covers[PARTS.index("gpu")] = ~blind_to_gpus
    return Figure(np.where(blind_to_gpus, mj, np.maximum(mj, idle_mj)), covers)
