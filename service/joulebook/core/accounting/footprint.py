"""Works out runs' energy, operational carbon and embodied carbon. None of these depends on the tariff."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from joulebook.core.accounting import figures
from joulebook.core.accounting.attribution import COVERED, IDLE, METERED, MODELLED, PROFILE_ROWS, SLICED, START, UNEVEN
from joulebook.core.accounting.embodied import YEAR, depreciation
from joulebook.core.accounting.model import CPU, REST, Model, Parts, estimate, host_share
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

# Meters and a scheduler's figure never quite agree, and their difference is put into the gaps in the readings.
# A gap's energy may change by at most this factor, or a gap of one second could take the whole difference.
GAP_FACTOR = 4
INPUTS = [
    *("since", "end", "elapsed", "node_count", "energy_j", "node_wide", "own_part"),
    *("cpu", "memory", "gpu", "busy_ms", "whole_nodes"),
]


class Slots(NamedTuple):
    """The columns of many profiles, side by side. The fields after `owner` are a profile's rows."""

    owner: Ints  # the position of the allocation that each slot belongs to
    start: Ints
    metered: Ints
    modelled: Ints
    idle: Ints
    covered: Ints
    sliced: Ints
    uneven: Ints

    @classmethod
    def of(cls, owners: Ints, profiles: list[Ints]) -> Self:
        """`owners` has one allocation for each profile."""
        table = np.concatenate([np.zeros((PROFILE_ROWS, 0), np.int64), *profiles], axis=1)
        owner = np.repeat(owners, [profile.shape[1] for profile in profiles])
        return cls(owner, *(table[row] for row in (START, METERED, MODELLED, IDLE, COVERED, SLICED, UNEVEN)))

    def total(self, values: Ints | Floats, size: int) -> Floats:
        """Add up the slots of each of `size` allocations."""
        return sum_by(self.owner, values.astype(float, copy=False), size)

    def total_by_part(self, values: Ints, size: int) -> Floats:
        return np.array([self.total(part, size) for part in values])


NO_SLOTS = Slots.of(np.zeros(0, np.int64), [])


class _Held(NamedTuple):
    """What each allocation held, multiplied by its time."""

    cpu: Floats  # node-ms
    memory: Floats  # node-ms
    gpu: Floats  # card-ms


class _Reported(NamedTuple):
    """The scheduler's own figure for each allocation's energy."""

    mj: Floats  # NaN if there is none
    own: Bools  # there is a figure, and it includes no other job's energy
    covers: Bools  # by part


class _Energy(NamedTuple):
    """In mJ by part, before the reported figure is taken into account."""

    metered: Floats  # it has no row for the rest of the host, which is metered with the CPU
    modelled: Floats  # all that no meter saw, whether in the slots or outside them
    idle_outside: Floats  # the idle part of what is modelled outside the slots
    whole_model: Floats  # the model's for the allocation's whole time; 0 if slots cover it all


@dataclass(frozen=True)
class _Timing:
    """When each allocation drew its energy: some in its slots, and the rest evenly over the time outside them."""

    start: Ints
    end: Ints
    slots: Slots
    slot_weight: Floats  # each slot's fraction of its allocation's node-time
    in_slots: Floats  # mJ
    spread: Floats  # the mJ that the allocation would draw if all of its time were outside the slots

    def weighted(self, signal: Steps) -> Floats:
        """The sum over time of energy x signal, in µWh x the signal's unit."""
        size, in_slot = len(self.start), signal.at(self.slots.start)
        outside = signal.mean(self.start, self.end) - sum_by(self.slots.owner, self.slot_weight * in_slot, size)
        return (sum_by(self.slots.owner, self.in_slots * in_slot, size) + self.spread * outside) / MJ_PER_UWH


def footprint(given: Columns, slots: Slots, machine: Machine, power: Model, site: Site, supply: Supply) -> Columns:
    """The ledger's measures for allocations on one machine. `given` has their `INPUTS`."""
    start, end, size = given["since"], given["end"], len(given["since"])
    node_ms = (end - start) * given["node_count"].astype(float)
    held = _Held(*(given[name] * given["elapsed"] for name in _Held._fields))
    reported = _reported(given, power, machine)
    energy = _energy(held, given["busy_ms"], node_ms, slots, machine, power, reported)
    scale, is_reported = _reconcile(reported, energy)
    idle_mj = slots.total(slots.idle, size) + (energy.idle_outside * scale).sum(axis=0)
    timing = _Timing(
        start,
        end,
        slots,
        slot_weight=ratio(slots.covered.astype(float), node_ms[slots.owner]),
        in_slots=slots.metered.sum(axis=0) + (slots.modelled * scale[:, slots.owner]).sum(axis=0),
        spread=(energy.whole_model * scale).sum(axis=0),
    )
    without_slices = _Held(held.cpu, held.memory, gpu=(held.gpu - slots.total(slots.sliced, size)).clip(0))
    return {
        **_in_uwh(energy.metered, energy.modelled * scale, is_reported, idle_mj),
        **_electricity(timing, site, supply),
        **_hardware(without_slices, machine, depreciation(machine).mean(start, end)),
    }


def _reported(given: Columns, power: Model, machine: Machine) -> _Reported:
    node_wide, running, lasted = given["node_wide"], given["elapsed"] * 1.0, (given["end"] - given["since"]) * 1.0
    of_run = figures.as_given(given["energy_j"] * SECOND, machine)
    if not node_wide.any():
        return _Reported(of_run.mj, ~np.isnan(of_run.mj), of_run.covers)
    of_nodes = figures.for_nodes(of_run.mj, given["node_count"], lasted, given["busy_ms"], power, machine)
    # Only a run that has all the cores pays the figure itself. The site pays for the idle cards that it did not hold.
    free_cards = (given["node_count"] * machine.gpus - given["gpu"]).clip(0) * given["whole_nodes"]
    nodes_mj = of_nodes.mj - free_cards * lasted * power.gpu_idle_w * Parts(*of_nodes.covers).gpu
    # A node's counter runs on while the job is suspended, often for the job that took its place.
    not_suspended = np.where(running < lasted, ratio(running, lasted), 1)
    mj = np.where(node_wide, nodes_mj * given["own_part"] * not_suspended, of_run.mj)
    own = ~np.isnan(mj) & (~node_wide | given["whole_nodes"])
    return _Reported(mj, own, np.where(node_wide, of_nodes.covers, of_run.covers))


def _energy(
    held: _Held, busy_ms: Floats, node_ms: Floats, slots: Slots, machine: Machine, power: Model, reported: _Reported
) -> _Energy:
    """Add up the slots, and model the time on nodes that sent no readings. Attribution has modelled the other gaps."""
    size = len(node_ms)
    has_slots = np.bincount(slots.owner, minlength=size) > 0
    outside = np.where(has_slots, ratio(node_ms - slots.total(slots.covered, size), node_ms), 1)
    if slots.uneven.any():
        held, busy_ms = _on_silent_nodes(held, busy_ms, node_ms, outside, slots, machine)
    idle, above = estimate(power, *held, np.where(np.isnan(busy_ms), held.cpu * power.use, busy_ms))
    whole_model = (idle + above) * (outside > 0)
    modelled = slots.total_by_part(slots.modelled, size) + whole_model * outside
    # A run of no length has no modelled energy to scale, so its reported figure goes to the CPU.
    instant = reported.own & ~has_slots & (modelled.sum(axis=0) == 0)
    whole_model[CPU, instant] = modelled[CPU, instant] = reported.mj[instant]
    return _Energy(slots.total_by_part(slots.metered, size), modelled, idle * outside, whole_model)


def _on_silent_nodes(
    held: _Held, busy_ms: Floats, node_ms: Floats, outside: Floats, slots: Slots, machine: Machine
) -> tuple[_Held, Floats]:
    """Return what each allocation would hold and use if all of its nodes were like those that sent no readings.

    Those have what the others leave of the run's total, which need not be an even part.
    """
    cpu, memory, gpu, busy = ratio(slots.total_by_part(slots.uneven, len(node_ms)), outside)
    most_gpu = np.maximum(node_ms * machine.gpus, held.gpu)
    left = _Held(
        (held.cpu - cpu).clip(0, node_ms), (held.memory - memory).clip(0, node_ms), (held.gpu - gpu).clip(0, most_gpu)
    )
    return left, (busy_ms - busy).clip(0, left.cpu)


def _reconcile(reported: _Reported, energy: _Energy) -> tuple[Floats, Bools]:
    """Return, by part, the factor that fits the model to the reported figure, and whether that makes it reported.

    A run's own figure replaces the model. A figure that includes other jobs on the node only caps the model.
    """
    included = reported.covers
    metered, gaps = (energy.metered * included[:REST]).sum(axis=0), (energy.modelled * included).sum(axis=0)
    overall = ratio(reported.mj, metered + gaps)
    least, most = np.minimum(overall, 1) / GAP_FACTOR, np.maximum(overall, 1) * GAP_FACTOR
    factor = ratio(reported.mj - metered, gaps).clip(least, most)
    factor = np.where(reported.own, factor, np.fmin(factor, 1))
    return np.where(included & ~np.isnan(reported.mj), factor, 1), included & reported.own


def _in_uwh(metered_mj: Floats, unmetered_mj: Floats, is_reported: Bools, idle_mj: Floats) -> Columns:
    """Round each component of each quality once, so that the totals by component and by quality agree."""
    by_quality = [metered_mj, _by_component(unmetered_mj * is_reported), _by_component(unmetered_mj * ~is_reported)]
    metered, reported, modelled = whole(np.array(by_quality) / MJ_PER_UWH)
    cpu, memory, gpu = metered + reported + modelled
    return {
        "cpu_uwh": cpu,
        "memory_uwh": memory,
        "gpu_uwh": gpu,
        "idle_uwh": np.minimum(whole(idle_mj / MJ_PER_UWH), cpu + memory + gpu),
        "metered_uwh": metered.sum(axis=0),
        "reported_uwh": reported.sum(axis=0),
    }


def _by_component(by_part: Floats) -> Floats:
    """The ledger counts the rest of the host with the CPU."""
    parts = Parts(*by_part)
    return np.array([parts.cpu + parts.rest, parts.memory, parts.gpu])


def _electricity(energy: _Timing, site: Site, supply: Supply) -> Columns:
    """Carbon and cost, and how much of the energy took its intensity and its price from each source."""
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


def _hardware(held: _Held, m: Machine, written_off: Floats) -> Columns:
    """The measures that follow from the hardware held, whatever it drew."""
    cpu, memory, gpu = held
    host = host_share(cpu, memory, bool(m.reserves_memory))
    embodied_kg = host * m.embodied_kg + memory * m.memory_embodied_kg + gpu * m.gpu_embodied_kg
    return {
        "embodied_ug": whole(embodied_kg * written_off * (1000 * UG_PER_G / YEAR)),
        "tdp_uwh": whole((host * m.cpu_tdp_w + memory * m.memory_tdp_w + gpu * m.gpu_tdp_w) / MJ_PER_UWH),
        "peak": whole((cpu * (m.cpu_gflops or 0) + gpu * (m.gpu_gflops or 0)) * (PEAK_SCALE / HOUR)),
        "cpu_held": cpu,
        "memory_held": memory,
        "gpu_held": gpu,
    }
