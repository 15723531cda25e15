"""Runs that have not happened, priced by the same footprint and tariffs as those that have."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from joulebook.core.accounting import tariffs
from joulebook.core.accounting.allocation import shares
from joulebook.core.accounting.footprint import NO_SLOTS, footprint
from joulebook.core.accounting.model import Model, estimate
from joulebook.core.accounting.sourced import Supply
from joulebook.core.accounting.specs import Machine, Site, Tariff
from joulebook.core.accounting.units import SECOND, Columns, Floats


@dataclass(frozen=True)
class Plans:
    """Whole jobs on one machine. Each field is one figure, or one for each plan; NaN is "not known"."""

    start: ArrayLike
    elapsed: ArrayLike
    nodes: ArrayLike
    cores: ArrayLike
    gpus: ArrayLike = 0
    memory_gb: ArrayLike = np.nan
    exclusive: ArrayLike = np.nan
    energy_j: ArrayLike = np.nan  # by default, the model's
    load: ArrayLike = np.nan  # the power as a multiple of the model's; used only without `energy_j`


def model_w(model: Model, held: Columns) -> Floats:
    """What the model draws for the shares `cpu`, `memory` and `gpu`."""
    idle, above = estimate(model, held["cpu"], held["memory"], held["gpu"], held["cpu"] * model.use)
    watts: Floats = (idle + above).sum(axis=0)
    return watts


def measure(plans: Plans, machine: Machine, model: Model, site: Site, supply: Supply) -> Columns:
    """The measures that the ledger would keep."""
    columns = np.broadcast_arrays(*(np.atleast_1d(np.asarray(value, float)) for value in vars(plans).values()))
    run = dict(zip(vars(plans), columns, strict=True))
    start, elapsed = (np.rint(run[name]).astype(np.int64) for name in ("start", "elapsed"))
    run |= {"since": start, "end": start + elapsed, "elapsed": elapsed, "node_wide": np.zeros(len(start), bool)}
    run |= {"node_count": run["nodes"], "cards": run["gpus"]}
    figures = {"has_cores": machine.cores, "has_gpus": machine.gpus, "has_memory": machine.memory_gb, "cpu_s": None}
    run |= shares(run | {name: np.array(value, float) for name, value in figures.items()})
    predicted = run["load"] * model_w(model, run) * (elapsed / SECOND)
    run["energy_j"] = np.where(np.isnan(run["energy_j"]), predicted, run["energy_j"])
    if machine.reported_excludes:  # a plan's energy covers the whole node, unlike the scheduler's figure
        machine = machine.model_copy(update={"reported_excludes": ()})
    held = {"core_ms": run["cores"] * elapsed, "gpu_ms": run["gpus"] * elapsed, "elapsed": elapsed}
    return footprint(run, NO_SLOTS, machine, model, site, supply) | held


def planned_charge(
    measures: Columns, tariff: Tariff, site: Site, factor: float | Floats, billing: Callable[[], ArrayLike]
) -> Floats:
    """The charge in the ledger's steps of the tariff's unit. `billing` is called only if the tariff needs it."""
    elapsed = measures["elapsed"]
    if tariff.method == "slurm":
        measures = measures | {"billing_ms": np.multiply(billing(), elapsed)}
    amount = tariffs.RULES[tariff.method].amount(measures.__getitem__, tariff, site)
    up_to_minimum = np.maximum(tariff.minimum_time_s * SECOND / np.maximum(elapsed, 1), 1)
    charge: Floats = amount * up_to_minimum * factor
    return charge
