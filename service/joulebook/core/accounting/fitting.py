"""Fitting a machine's power model to runs whose energy was measured."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from joulebook.core.accounting.model import PARTS, Fit, Model, Parts, estimate, host_share
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.units import MJ_PER_UWH, Bools, Floats, ratio

FEWEST_RUNS = 10
# A run that differs from the fit by this factor is taken to have a broken counter, and is left out.
OUTLIER = 3
# A run that differs from the ratings by this factor was logged in another unit, even if all the others agree with it.
WRONG_UNIT = 50
# The weight of the site file's figures in the fit. It is so small that they decide only what the runs cannot, such as
# the idle power of a machine that is always busy.
PRIOR = 1e-4


@dataclass(frozen=True)
class Fitted:
    fit: Fit
    error_before: float  # the median over these runs, as a fraction of what was measured
    error_after: float


def fit(runs: pl.DataFrame, machine: Machine, before: Model, date: str) -> Fitted | None:
    """`runs` has the ledger's energies, and what each held in node-ms and card-ms. None if too few were measured."""
    runs = _measured(runs, machine, before)
    if len(runs) < FEWEST_RUNS:
        return None
    cpu, memory, gpu, busy = (runs[name].to_numpy() for name in ("cpu", "memory", "gpu", "busy_ms"))
    timed = ~np.isnan(busy)
    use = float(busy[timed].sum() / cpu[timed].sum()) if timed.any() else machine.assumed_use
    energy, on_gpus = (runs[name].to_numpy() * MJ_PER_UWH for name in ("energy_uwh", "gpu_uwh"))

    def predicted(model: Model) -> Floats:
        return np.add(*estimate(model, cpu, memory, gpu, np.where(timed, busy, cpu * model.use)))

    # One equation for each run; two where its cards had meters of their own.
    rated = Model.of(machine)
    apart = (on_gpus > 0) & (runs["reported_uwh"] == 0).to_numpy()
    host = np.c_[host_share(cpu, memory, rated.reserves_memory), np.where(timed, busy, cpu * use), gpu * ~apart]
    terms = np.r_[host, np.c_[np.zeros((len(gpu), 2)), gpu][apart]]
    targets = np.r_[energy - Parts(*predicted(rated)).memory - on_gpus * apart, on_gpus[apart]]
    idle_w, busy_w, gpu_w = _watts(
        terms, targets, np.array([rated.idle_w, rated.busy_w, rated.gpu_idle_w + rated.gpu_w])
    )

    figures = {"idle_w": idle_w, "busy_w": busy_w, "use": use, "gpu_w": gpu_w}
    shape = {"runs": len(runs), "cores": machine.cores, "gpus": machine.gpus}
    found = Fit(date=date, **shape, **{name: round(float(value), 4) for name, value in figures.items()})
    errors = (np.median(np.abs(predicted(m).sum(axis=0) / energy - 1)) for m in (before, Model.of(machine, found)))
    return Fitted(found, *map(float, errors))


def _measured(runs: pl.DataFrame, machine: Machine, model: Model) -> pl.DataFrame:
    """Keep the runs that were measured throughout, apart from the parts that this machine never measures."""
    shares = [runs[name].to_numpy() for name in ("cpu", "memory", "gpu", "cpu")]
    parts = np.add(*estimate(model, *shares))
    uncovered = parts[[part == "rest" or part in machine.reported_excludes for part in PARTS]].sum(axis=0)
    known = pl.col("metered_uwh") + pl.col("reported_uwh")
    allowed = pl.lit(pl.Series(uncovered / MJ_PER_UWH)) + known / 20
    rated = np.add(*estimate(Model.of(machine), *shares)).sum(axis=0) / MJ_PER_UWH
    believable = (pl.col("energy_uwh") / pl.Series(rated)).is_between(1 / WRONG_UNIT, WRONG_UNIT)
    return runs.filter(believable, known > 0, pl.col("cpu") > 0, pl.col("energy_uwh") - known <= allowed)


def _watts(terms: Floats, targets: Floats, prior: Floats) -> Floats:
    """Fit the idle, busy and GPU watts by least squares, none below 0. A run's weight is its node-ms plus card-ms."""
    node_ms, _, card_ms = terms.T
    size = node_ms + card_ms
    usable = size > 0
    keep = usable & _near(ratio(targets, terms @ prior), OUTLIER**2)
    watts = prior
    # At first all runs weigh the same, so that a large run with a broken counter cannot pull the fit to itself.
    for importance in (np.ones_like(size), np.ones_like(size), size, size):
        weight = ratio(np.sqrt(keep * importance / max(importance[keep].sum(), 1)), size)
        a = np.r_[terms * weight[:, None], np.sqrt(PRIOR) * np.eye(3)]
        b = np.r_[targets * weight, np.sqrt(PRIOR) * prior]
        free, watts = np.ones(3, bool), np.full(3, -1.0)
        while (watts < 0).any():
            watts = np.linalg.lstsq(a * free, b)[0] * free
            free &= watts >= 0
        keep = usable & _near(ratio(targets, terms @ watts), OUTLIER)
    return watts


def _near(ratios: Floats, factor: float) -> Bools:
    """Which ratios are within `factor` of their median."""
    middle = np.median(ratios)
    return (ratios >= middle / factor) & (ratios <= middle * factor)
