"""The machines of a simulation, each with its site, tariff and grid."""

from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from joulebook.core.accounting import tariffs
from joulebook.core.accounting.catalog import PLAIN_PARTITION, Setup
from joulebook.core.accounting.electricity_price import electricity_price
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.intensity import intensity
from joulebook.core.accounting.model import Model
from joulebook.core.accounting.sourced import Sourced, Supply
from joulebook.core.accounting.specs import Machine, Partition, Site, Tariff
from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import DAY
from joulebook.core.planning.forecast import LOOKBACK
from joulebook.features.simulation.settings import Settings
from joulebook.support.errors import Invalid

col = pl.col
NO_VALUES = pl.DataFrame(
    schema={"start": int, "end": int, "value": float, "basis": str, "source": str, "estimated": bool, "revised_at": int}
)


@dataclass(frozen=True)
class Grid:
    """A zone's values by signal, in their stored form. Values from a file repeat, so that they cover any time."""

    values: dict[str, pl.DataFrame] = field(default_factory=dict)
    repeats: bool = False

    def __or__(self, other: "Grid") -> "Grid":
        both = {signal: pl.concat([self.values.get(signal, NO_VALUES), more]) for signal, more in other.values.items()}
        return Grid(self.values | both, self.repeats)

    def during(self, signal: str, start: int, end: int) -> pl.DataFrame:
        values = self.values.get(signal, NO_VALUES)
        if not self.repeats or values.is_empty():
            return values
        first, period = cycle([values])
        copies = range((start - first) // period, (end - first) // period + 1)
        return pl.concat(values.with_columns(col("start", "end") + k * period) for k in copies)


def cycle(series: list[pl.DataFrame]) -> tuple[int, int]:
    """Return when the values begin, and their length in ms, rounded up to whole days."""
    first, last = pl.concat(series).select(pl.min("start"), pl.max("end")).row(0)
    return first, -((first - last) // DAY) * DAY


@dataclass(frozen=True)
class Host:
    name: str
    machine: Machine
    model: Model
    site: Site
    tariff: Tariff
    nodes: int | None  # None means that no job ever waits
    widest: int | None = None  # the most nodes that one job may have
    grid: Grid = field(default_factory=Grid)
    partition: Partition = PLAIN_PARTITION  # its weights are those of the method `slurm`

    @property
    def unit(self) -> str:
        return tariffs.unit_of(self.tariff, self.site)

    def supply(self, start: int, end: int) -> Supply:
        during = partial(self.grid.during, start=start, end=end)
        return Supply(
            intensity(during("intensity"), self.site),
            electricity_price(during("price"), self.site, start - LOOKBACK, end),
        )


def flat(g_per_kwh: float, price_per_kwh: float) -> Supply:
    return Supply(*(Sourced.fallback(Steps.constant(value), "") for value in (g_per_kwh, price_per_kwh)))


def listed_nodes(machine: Machine) -> int | None:
    return len(set(expand(machine.nodes))) or None


def usual_partition(setup: Setup, machine: Machine) -> Partition:
    """A simulated job names no partition, so it takes the machine's first, or else the cluster's default."""
    return setup.partition(machine.cluster, next(iter(machine.partitions), ""))


def adjusted(hosts: list[Host], settings: Settings) -> list[Host]:
    """Give the hosts the sizes and the tariff that the settings ask for."""
    if not hosts:
        raise Invalid("expected at least one machine, got none")
    names = [host.name for host in hosts]
    if unknown := sorted(settings.nodes.keys() - names):
        raise Invalid(f"nodes: expected one of the machines {', '.join(names)}, got {unknown[0]!r}")
    terms = settings.model_dump(include=set(Tariff.model_fields), exclude_none=True)
    hosts = [
        replace(host, tariff=host.tariff.model_copy(update=terms), nodes=settings.nodes.get(host.name, host.nodes))
        for host in hosts
    ]
    for host in hosts:
        if lacking := tariffs.lacks(host.tariff, host.site, host.machine):
            raise Invalid(f"machine {host.name}: the method {host.tariff.method} needs {lacking}")
    if len(units := sorted({host.unit for host in hosts})) > 1:
        raise Invalid(f"the machines charge in {' and '.join(units)}, which cannot be compared; choose another method")
    return hosts if settings.queues else endless(hosts)


def endless(hosts: list[Host]) -> list[Host]:
    return [replace(host, nodes=None) for host in hosts]
