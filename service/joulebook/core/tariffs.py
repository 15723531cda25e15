"""The six ways to turn a run's measures into a charge."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from joulebook.core.catalog import Catalog
from joulebook.core.specs import Machine, Method, Site, Tariff
from joulebook.core.units import HOUR, MONEY_SCALE, PEAK_SCALE, UG_PER_G, UWH_PER_KWH

ENERGY = pl.col("cpu_uwh") + pl.col("memory_uwh") + pl.col("gpu_uwh")
CARBON = pl.col("operational_ug") + pl.col("embodied_ug")
CORE_SCALE = 10**6


@dataclass(frozen=True)
class Rule:
    unit: str | None  # None is the site's currency
    scale: int  # the ledger counts in 1/scale of the unit
    formula: str
    amount: Callable[[Tariff, Site], pl.Expr]


RULES: dict[Method, Rule] = {
    "eba": Rule(
        "EBA-kWh",
        UWH_PER_KWH,
        "PUE x (energy + beta x duration x TDP held) / 2",
        lambda tariff, site: site.pue * (ENERGY + tariff.beta * pl.col("tdp_uwh")) / 2,
    ),
    "cba": Rule("gCO2e", UG_PER_G, "operational + embodied", lambda tariff, site: CARBON),
    "energy": Rule("kWh", UWH_PER_KWH, "PUE x energy", lambda tariff, site: site.pue * ENERGY),
    "runtime": Rule(
        "core-h",
        CORE_SCALE,
        "core-hours + gpu_weight x GPU-hours",
        lambda tariff, site: (pl.col("core_ms") + tariff.gpu_weight * pl.col("gpu_ms")) * (CORE_SCALE / HOUR),
    ),
    "peak": Rule("GFLOPS-h", PEAK_SCALE, "duration x peak performance held", lambda tariff, site: pl.col("peak")),
    "cost": Rule(
        None,
        MONEY_SCALE,
        "energy x PUE x price + carbon price x (operational + embodied)",
        lambda tariff, site: (
            pl.col("electricity") + CARBON * (tariff.carbon_price_per_t * MONEY_SCALE / (1e6 * UG_PER_G))
        ),
    ),
}
SCALES = {rule.unit: rule.scale for rule in RULES.values() if rule.unit}


def unit_of(tariff: Tariff, site: Site) -> str:
    return RULES[tariff.method].unit or site.currency or tariff.currency or ""


def scale_of(unit: str) -> int:
    return SCALES.get(unit, MONEY_SCALE)


def factor(tariff: Tariff) -> pl.Expr:
    """By the columns `qos` and `partition`; where both have a factor, both apply."""
    qos, partition = (
        pl.col(name).replace_strict(factors, default=1.0, return_dtype=pl.Float64) if factors else pl.lit(1.0)
        for name, factors in (("qos", tariff.qos_factors), ("partition", tariff.partition_factors))
    )
    return qos * partition


def charge(tariff: Tariff, site: Site) -> pl.Expr:
    """The amount, from the measures and `factor` alone, so that an entry can always be worked again."""
    return (RULES[tariff.method].amount(tariff, site) * pl.col("factor")).round().cast(pl.Int64)


def lacks(tariff: Tariff, site: Site, machine: Machine) -> str | None:
    """The figures that the method needs and the site file does not give."""
    if tariff.method == "peak" and (machine.cpu_gflops is None or (machine.gpus and machine.gpu_gflops is None)):
        return "the machine's cpu_gflops, and gpu_gflops if it has GPUs"
    if tariff.method == "cost" and (site.price_per_kwh is None or not unit_of(tariff, site)):
        return "the site's price_per_kwh and currency"
    return None


def units_due(catalog: Catalog, site: str, project: str, now: int) -> set[str]:
    """The units in which a project's runs will be charged at a site, from now on."""
    dates = [t for epoch in catalog.changes for t, _, _ in catalog.at(epoch).tariffs_at(site)]
    units = set()
    for t in {max(t, now) for t in (*catalog.changes, *dates)}:
        setup = catalog.at(t)
        started = [tariff for since, _, tariff in setup.tariffs_at(site) if since <= t]
        *_, tariff = (tariff for tariff in started if tariff.project in (None, project))
        units.add(unit_of(tariff, setup.sites[site].spec))
    return units
