"""The jobs of a simulation, and what each would take and be charged on each machine."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from joulebook.core.accounting import tariffs
from joulebook.core.accounting.job_billing import billing_of
from joulebook.core.accounting.sourced import Supply
from joulebook.core.accounting.units import Bools, Columns, Floats, Ints
from joulebook.core.planning import plans
from joulebook.core.planning.plans import Plans
from joulebook.features.simulation.hosts import Host, flat
from joulebook.features.simulation.settings import MAX_JOBS, MAX_PAIRS
from joulebook.support.errors import Invalid

PROBE = 1000  # an intensity or a price for a kWh; it is large, so that the ledger's rounding does not show


@dataclass(frozen=True)
class Kinds:
    """Each table has a row for each machine and a column for each kind of job. Times are in ms."""

    names: pl.Series  # for messages
    work: Floats  # core-hours, wherever it runs
    usual: Ints  # the machine of a user who ignores the price
    due: Floats  # the deadline, counted from submission; NaN means that it follows from the slack

    fits: Bools
    nodes: Floats
    cores: Floats
    gpus: Floats
    cards: Floats
    memory_gb: Floats
    exclusive: Floats
    elapsed: Floats
    limit: Floats
    energy_j: Floats

    def measure(self, host: Host, row: int, kind: Ints, start: Ints, supply: Supply) -> Columns:
        at = row, kind
        held = self.nodes[at], self.cores[at], self.cards[at], self.memory_gb[at], self.exclusive[at]
        planned = Plans(start, self.elapsed[at], *held, self.energy_j[at])
        measures = plans.measure(planned, host.machine, host.model, host.site, supply)
        return measures | {"gpu_ms": self.gpus[at] * self.elapsed[at]}  # a slice of a card is logged as one GPU

    def charge(self, host: Host, row: int, kind: Ints, measures: Columns) -> Floats:
        at = row, kind

        def billing() -> Floats:
            return billing_of(
                host.partition, host.machine, self.nodes[at], self.cores[at], self.memory_gb[at], self.gpus[at]
            )

        factor = tariffs.factor(host.tariff, "", "", host.name)
        return plans.planned_charge(measures, host.tariff, host.site, factor, billing)


@dataclass(frozen=True)
class Jobs:
    """In order of submission."""

    kinds: Kinds
    kind: Ints
    submit: Ints
    user: Ints


class Rate(NamedTuple):
    """An amount as `fixed + per_g x mean intensity + per_price x mean price`, for each machine and kind."""

    fixed: Floats  # infinite where the job does not fit
    per_g: Floats
    per_price: Floats


def rate(hosts: list[Host], jobs: Jobs, of_carbon: bool = False) -> Rate:
    """Express each job's charge, or its operational carbon, as a formula that holds at any hour.

    A job compares too many hours to price each one. Both amounts are linear in intensity and price, so pricing the job
    at three points gives the formula. The results are priced in full once the schedule is known.
    """
    kinds = jobs.kinds
    start = np.full(len(kinds.work), jobs.submit[-1])
    np.minimum.at(start, jobs.kind, jobs.submit)

    def amounts(supply: Supply) -> Floats:
        found = np.zeros(kinds.fits.shape)
        for row, host in enumerate(hosts):
            (kind,) = kinds.fits[row].nonzero()
            m = kinds.measure(host, row, kind, start[kind], supply)
            found[row, kind] = m["operational_ug"] if of_carbon else kinds.charge(host, row, kind, m)
        return found

    fixed = amounts(flat(0, 0))
    per_g, per_price = ((amounts(supply) - fixed) / PROBE for supply in (flat(PROBE, 0), flat(0, PROBE)))
    return Rate(np.where(kinds.fits, fixed, np.inf), per_g, per_price)


def least(table: Floats, fits: Bools) -> Ints:
    """For each kind, the machine with the lowest figure. Ties go to the earlier one."""
    rows: Ints = np.where(fits, table, np.inf).argmin(axis=0)
    return rows


def within_size(hosts: list[Host], nodes: Floats) -> Bools:
    return nodes <= np.array([[min(host.nodes or np.inf, host.widest or np.inf)] for host in hosts])


def require_size(jobs: int, hosts: list[Host]) -> None:
    if not jobs:
        raise Invalid("expected jobs to simulate, got none that ran")
    if jobs > (most := min(MAX_JOBS, MAX_PAIRS // len(hosts))):
        raise Invalid(f"a simulation of these machines may have at most {most:,} jobs, got {jobs:,}")


def require_fit(kinds: Kinds, rows: int | slice = slice(None), subject: str = "no machine can") -> None:
    if len(misfits := np.flatnonzero(~np.atleast_2d(kinds.fits[rows]).any(axis=0))):
        first, others = int(misfits[0]), len(misfits) - 1
        more = f", or {others:,} more" if others else ""
        raise Invalid(f"{subject} run {kinds.names[first]}{more}")
