"""Runs' energy, operational carbon and embodied carbon: physical facts, whatever the tariff."""

from dataclasses import dataclass

import numpy as np

from joulebook.core.accounting.attribution import COVERED, IDLE, METERED, MODELLED, SLICED, START
from joulebook.core.accounting.embodied import YEAR, depreciation
from joulebook.core.accounting.model import CPU, PARTS, REST, Model, estimate
from joulebook.core.accounting.sourced import FALLBACK, Supply
from joulebook.core.accounting.specs import Machine, Site
from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import (
    HOUR,
    MJ_PER_UWH,
    MONEY_SCALE,
    PEAK_SCALE,
    SECOND,
    UG_PER_G,
    UWH_PER_KWH,
    Bools,
    Columns,
    Floats,
    Ints,
    ratio,
    sum_by,
    whole,
)

# Meters and a scheduler's figure never quite agree. A gap in the readings takes their difference, but
# only within this factor of what the model and the figure suggest, or one second would take it all.
GAP_FACTOR = 4
INPUTS = [
    *("since", "end", "elapsed", "node_count", "energy_j", "node_wide"),
    *("cpu", "memory", "gpu", "busy_ms", "whole_nodes"),
]


@dataclass(frozen=True)
class Slots:
    """The profiles of some allocations, side by side; `row` says whose each column is."""

    row: Ints
    table: Ints


@dataclass(frozen=True)
class _Energy:
    """Where each allocation's energy is in time: in its slots, or spread over what they leave."""

    start: Ints
    end: Ints
    slots: Slots
    slot_weight: Floats  # each slot's part of its allocation's node-time
    in_slots: Floats  # mJ
    spread: Floats  # mJ, were it spread over the whole of the allocation's time

    def weighted(self, signal: Steps) -> Floats:
        """The sum over time of energy x signal, in µWh x the signal's unit."""
        size, in_slot = len(self.start), signal.at(self.slots.table[START])
        outside = signal.mean(self.start, self.end) - sum_by(self.slots.row, self.slot_weight * in_slot, size)
        return (sum_by(self.slots.row, self.in_slots * in_slot, size) + self.spread * outside) / MJ_PER_UWH


def footprint(a: Columns, slots: Slots, machine: Machine, power: Model, site: Site, supply: Supply) -> Columns:
    """The ledger's measures for allocations on one machine, from their `INPUTS`."""
    size = len(a["since"])
    start, end, elapsed, nodes = (a[name] for name in ("since", "end", "elapsed", "node_count"))
    cpu, memory, gpu = (a[name] * elapsed for name in ("cpu", "memory", "gpu"))
    busy = np.where(np.isnan(a["busy_ms"]), cpu * power.use, a["busy_ms"])

    def per_row(values: Ints) -> Floats:
        return np.array([sum_by(slots.row, row.astype(float), size) for row in np.atleast_2d(values)])

    # Time on nodes that sent no readings is modelled here; attribution has modelled the rest.
    node_ms = (end - start) * nodes.astype(float)
    attributed = np.bincount(slots.row, minlength=size) > 0
    unread = np.where(attributed, ratio(node_ms - per_row(slots.table[COVERED])[0], node_ms), 1)
    idle, above = estimate(power, cpu, memory, gpu, busy)
    model = (idle + above) * (unread > 0)
    metered, modelled = per_row(slots.table[METERED]), per_row(slots.table[MODELLED]) + model * unread

    figure = a["energy_j"] * SECOND
    node_wide = a["node_wide"]
    figure = np.where(node_wide & (figure > machine.limit_w * (node_ms + nodes * SECOND)), np.nan, figure)
    # A node's counter runs on while the job is suspended, often for the job that took its place.
    figure = np.where(node_wide & (elapsed < end - start), figure * ratio(elapsed * 1.0, (end - start) * 1.0), figure)
    own = ~np.isnan(figure) & (~node_wide | a["whole_nodes"])
    blank = own & ~attributed & (modelled.sum(axis=0) == 0)  # a figure for a run of no length
    model[CPU, blank] = modelled[CPU, blank] = figure[blank]
    scale, reported = _reconcile(figure, own, metered, modelled, machine)

    unmetered = modelled * scale
    idle_mj = per_row(slots.table[IDLE])[0] + (idle * unread * scale).sum(axis=0)
    energy = _Energy(
        start,
        end,
        slots,
        slot_weight=ratio(slots.table[COVERED].astype(float), node_ms[slots.row]),
        in_slots=slots.table[METERED].sum(axis=0) + (slots.table[MODELLED] * scale[:, slots.row]).sum(axis=0),
        spread=(model * scale).sum(axis=0),
    )
    by_quality = whole(np.array([metered, _fold(unmetered * reported), _fold(unmetered * ~reported)]) / MJ_PER_UWH)
    gpu = (gpu - per_row(slots.table[SLICED])[0]).clip(0)
    return {
        **dict(zip(("cpu_uwh", "memory_uwh", "gpu_uwh"), by_quality.sum(axis=0), strict=True)),
        "idle_uwh": np.minimum(whole(idle_mj / MJ_PER_UWH), by_quality.sum(axis=(0, 1))),
        "metered_uwh": by_quality[0].sum(axis=0),
        "reported_uwh": by_quality[1].sum(axis=0),
        **_electricity(energy, site, supply),
        **_hardware(cpu, memory, gpu, machine, depreciation(machine).mean(start, end)),
    }


def _fold(parts: Floats) -> Floats:
    """The model's parts as components: the rest of the host goes with the CPU."""
    return np.array([parts[CPU] + parts[REST], *parts[CPU + 1 : REST]])


def _reconcile(figure: Floats, own: Bools, metered: Floats, modelled: Floats, machine: Machine) -> tuple[Floats, Bools]:
    """What a reported figure does to each modelled part: a factor, and whether it is then `reported`.

    A run's own figure replaces the model. One that includes its neighbours only caps it.
    """
    inside = np.array([part not in machine.reported_excludes for part in PARTS])[:, None]
    known, gap = (metered * inside[:REST]).sum(axis=0), (modelled * inside).sum(axis=0)
    overall = ratio(figure, known + gap)
    factor = ratio(figure - known, gap).clip(np.minimum(overall, 1) / GAP_FACTOR, np.maximum(overall, 1) * GAP_FACTOR)
    factor = np.where(own, factor, np.fmin(factor, 1))
    return np.where(inside & ~np.isnan(figure), factor, 1), inside & own


def _electricity(energy: _Energy, site: Site, supply: Supply) -> Columns:
    """Carbon and cost, and the energy that took its intensity and its price from each source."""
    drawn = {
        f"{name} from {source}": whole(energy.weighted(signal.taken_from(source)))
        for name, signal in (("intensity", supply.intensity), ("price", supply.price))
        for source in range(len(signal.sources))
    }
    priced = energy.weighted(supply.price.steps)
    return {
        "operational_ug": whole(energy.weighted(supply.intensity.steps) * (site.pue * UG_PER_G / UWH_PER_KWH)),
        "electricity": whole(priced * (site.pue * MONEY_SCALE / UWH_PER_KWH)),
        "priced": priced,  # not rounded, so that a short run's mean price is right too
        "fallback_uwh": drawn[f"intensity from {FALLBACK}"],
        "flat_price_uwh": drawn[f"price from {FALLBACK}"],
        **drawn,
    }


def _hardware(cpu: Floats, memory: Floats, gpu: Floats, m: Machine, written_off: Floats) -> Columns:
    """What follows from the shares held, given in node-ms and card-ms."""
    embodied_kg = cpu * m.embodied_kg + memory * m.memory_embodied_kg + gpu * m.gpu_embodied_kg
    return {
        "embodied_ug": whole(embodied_kg * written_off * (1000 * UG_PER_G / YEAR)),
        "tdp_uwh": whole((cpu * m.cpu_tdp_w + memory * m.memory_tdp_w + gpu * m.gpu_tdp_w) / MJ_PER_UWH),
        "peak": whole((cpu * (m.cpu_gflops or 0) + gpu * (m.gpu_gflops or 0)) * (PEAK_SCALE / HOUR)),
        "cpu_held": cpu,
        "memory_held": memory,
        "gpu_held": gpu,
    }
