"""What runs paid for hardware that they held and did not use."""

from functools import partial
from typing import Literal

import numpy as np

from joulebook.core.accounting import tariffs
from joulebook.core.accounting.job_billing import billing_of
from joulebook.core.accounting.model import Model
from joulebook.core.accounting.sourced import Supply
from joulebook.core.accounting.specs import Machine, Partition, Site, Tariff
from joulebook.core.accounting.units import J_PER_UWH, SECOND, Bools, Columns, Floats, ratio
from joulebook.core.planning import plans

Kind = Literal["idle_gpu", "unused_cores", "unused_memory"]
WASTEFUL = 0.5  # a run wasted cores or memory only if it used less than this fraction of what it held
COMFORTABLE = 0.8  # a smaller request is sized so that the run would use this fraction of it
GPU_IDLE = 0.05  # a card is idle if its mean power is within this fraction of the way from idle to TDP
MOSTLY = 0.9  # GPUs are judged only if this fraction of the run's energy was metered


def unused(runs: Columns, machine: Machine) -> dict[Kind, Columns]:
    """What each run could have done without, as a plan's fields. Use that was not measured is never called waste.

    `runs` has the ledger's measures and shares, `elapsed`, `cpu_s` and `peak_gb` (NaN is "not known").
    """
    seconds, idle = runs["elapsed"] / SECOND, idle_gpus(runs, machine)
    gpu_j, gpus = runs["gpu_uwh"] * J_PER_UWH, runs["gpu_share"]
    return {
        "idle_gpu": {"gpus": gpus * idle, "energy_j": gpu_j * idle},
        "unused_cores": {"cores": _spare(runs["cpu_share"] * machine.cores, ratio(runs["cpu_s"], seconds))},
        "unused_memory": {"memory_gb": _spare(runs["memory_share"] * (machine.memory_gb or 0), runs["peak_gb"])},
    }


def idle_gpus(runs: Columns, machine: Machine) -> Bools:
    """Whether the meters show that each run's cards drew hardly more than their idle power."""
    gpu_j, card_seconds = runs["gpu_uwh"] * J_PER_UWH, runs["gpu_share"] * runs["elapsed"] / SECOND
    idle_w = machine.gpu_idle_w + GPU_IDLE * (machine.gpu_tdp_w - machine.gpu_idle_w)
    metered = runs["metered_uwh"] >= MOSTLY * tariffs.energy(runs.__getitem__)
    idle: Bools = metered & (gpu_j > 0) & (gpu_j <= idle_w * card_seconds)
    return idle


def _spare(held: Floats, used: Floats) -> Floats:
    return np.where((used > 0) & (used < WASTEFUL * held), held - np.ceil(used / COMFORTABLE), 0).clip(0)


def cost(
    part: Columns,
    runs: Columns,
    machine: Machine,
    model: Model,
    site: Site,
    supply: Supply,
    tariff: Tariff,
    partition: Partition,
) -> Floats:
    """What the runs would have saved without that idle part.

    It is a difference of two charges, since spare cores cost nothing in a run whose memory holds more of the host.
    """
    nodes = np.ceil(np.maximum(runs["cpu_share"], runs["memory_share"]))
    idle = model._replace(busy_w=0, memory_w=0, gpu_w=0)

    def charge(**held: Floats) -> Floats:
        plan = plans.Plans(runs["began"], runs["elapsed"], nodes, exclusive=0, **held)
        billing = partial(billing_of, partition, machine, nodes, plan.cores, plan.memory_gb, plan.gpus)
        measures = plans.measure(plan, machine, idle, site, supply)
        return plans.planned_charge(measures, tariff, site, runs["factor"], billing)

    none = np.zeros(len(nodes))
    held = {"cores": runs["cpu_share"] * machine.cores, "memory_gb": runs["memory_share"] * (machine.memory_gb or 0)}
    if tariff.method == "slurm":  # its weights may count only the largest part, so the GPUs cannot be priced apart
        held["gpus"] = runs["gpu_share"]
    if "gpus" in part and "gpus" not in held:
        saved = charge(cores=none, memory_gb=none, **part)
    else:
        saved = charge(**held) - charge(**{name: amount - part.get(name, 0) for name, amount in held.items()})
    capped: Floats = np.minimum(saved, runs["amount"]).clip(0)
    return capped
