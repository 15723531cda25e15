"""What a scheduler's figure for the energy of whole nodes can be believed to say."""

from typing import NamedTuple

import numpy as np

from joulebook.core.accounting.model import PARTS, Model, estimate
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.units import SECOND, Bools, Floats

LEAST_OF_IDLE = 2 / 3  # idle power is often a guess, but real hardware does not fall this far below it


class Figure(NamedTuple):
    mj: Floats  # NaN if there is none
    covers: Bools  # by part


def as_given(mj: Floats, machine: Machine) -> Figure:
    covers = np.array([part not in machine.reported_excludes for part in PARTS])
    return Figure(mj, covers[:, None].repeat(len(mj), axis=1))


def for_nodes(mj: Floats, nodes: Floats, ms: Floats, power: Model, machine: Machine) -> Figure:
    """Check each figure against what its nodes can draw in that time, and drop one that is more.

    On nodes with GPUs, a figure far below the idle power comes from meters that cannot see the GPUs. One that is a
    little below it is raised.
    """
    mj, covers = as_given(np.where(mj > machine.limit_w * nodes * (ms + SECOND), np.nan, mj), machine)
    if not machine.gpus or "gpu" in machine.reported_excludes:
        return Figure(mj, covers)
    node_ms = nodes * ms
    idle, _ = estimate(power, node_ms, node_ms, node_ms * machine.gpus, np.zeros(len(mj)))
    idle_mj = (idle * covers).sum(axis=0)
    blind_to_gpus = mj < LEAST_OF_IDLE * idle_mj
    covers[PARTS.index("gpu")] = ~blind_to_gpus
    return Figure(np.where(blind_to_gpus, mj, np.maximum(mj, idle_mj)), covers)
