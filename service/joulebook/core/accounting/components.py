"""Divides what a node's meters saw between its components: the host (CPUs and the rest), memory and each GPU."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from joulebook.core.accounting.floors import Floor, by_share_w, floor_w
from joulebook.core.accounting.model import Parts
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.timeline import Timeline, Track
from joulebook.core.accounting.units import Bools, Floats, Ints, ratio, sum_by

APU_SOURCE = "amdgpu-apu"  # the source of a GPU meter that also contains a CPU, as an MI300A's does
MOST_GPU_OVERHEAD = 0.15  # what supplies and fans may add to the power that cards draw above idle


@dataclass(frozen=True)
class Component:
    """Each array has a value for each interval of a timeline."""

    watts: Floats  # what meters saw
    idle_w: Floats  # up to this, power is split by the share held; for the host it is the floor
    seen: Floats  # the fraction of the component that they cover


@dataclass(frozen=True)
class Components:
    cpu: Component
    memory: Component
    gpus: dict[str, Component]
    unread_gpus: Component  # what a node meter shows of the cards that no meter of their own read; `seen` counts them
    rest_seen: Floats  # 1 where a node meter covers fans, supplies and network
    gpus_seen: Floats  # 1 where a node meter covers the GPUs, whether or not they have meters of their own
    known_host_w: Floats  # the host's power where it is known without a model, and NaN elsewhere

    @property
    def watts(self) -> Floats:
        return sum(
            (gpu.watts for gpu in self.gpus.values()), self.cpu.watts + self.memory.watts + self.unread_gpus.watts
        )

    @property
    def seen_by_part(self) -> Floats:
        """How much of each of the model's parts the meters cover."""
        return np.array(Parts(cpu=self.cpu.seen, memory=self.memory.seen, gpu=self.gpus_seen, rest=self.rest_seen))


class Work(NamedTuple):
    """What the node's jobs were doing in each interval of a timeline, measured or else assumed."""

    cpu_use: Floats  # the fraction of the node's cores that was busy
    cards: Floats  # how many were held


class _Metered(NamedTuple):
    """The meters of one kind, together."""

    watts: Floats
    seen: Floats  # the fraction of them that was read


class _Needs(NamedTuple):
    """What the host needs of a node meter's power, beyond what its own meters saw."""

    idle_w: Floats
    in_use_w: Floats


def components(line: Timeline, machine: Machine, floor: Floor | None, work: Work, cuts: Ints) -> Components:
    size = len(line.edges) - 1
    cpu, memory, other = (_total(line.meters[kind].values(), size) for kind in ("cpu", "memory", "other"))
    gpus = {gpu: _total([track], size) for gpu, track in sorted(line.meters["gpu"].items())}
    busy_w = work.cpu_use * max(machine.cpu_tdp_w - machine.idle_w, 0)
    cpu, gpus = _cpu_out_of_apus(line, machine, cpu, gpus, machine.idle_w - machine.rest_w + busy_w)
    node_w = _node_watts(line, size)
    has_node_meter = ~np.isnan(node_w)
    covers_gpus = has_node_meter & (not machine.node_meter_excludes_gpus)

    inside_w = cpu.watts + memory.watts + other.watts + covers_gpus * sum(gpu.watts for gpu in gpus.values())
    scale, remainder_w = _fit_inside(node_w, inside_w, line.edges, cuts)
    host_w, memory_w = (cpu.watts + other.watts) * scale + remainder_w, memory.watts * scale

    # What lifts the host above idle may really be memory that has no meter, or cards that were not read.
    spare_w = np.minimum(remainder_w, host_w + memory_w * (not machine.memory_apart) - machine.idle_w).clip(0)
    unread_memory_w = np.minimum(spare_w, machine.memory_idle_w * (1 - memory.seen))
    modelled_w = floor_w(machine, floor, "node") + busy_w
    # With all CPUs metered, the host still needs only its fans and supplies. Otherwise the CPUs' use is modelled.
    host_needs_w = np.where(cpu.seen == 1, machine.rest_w, (modelled_w - host_w + remainder_w).clip(0))
    host_needs = _Needs(np.where(cpu.seen == 1, host_needs_w, (host_needs_w - busy_w).clip(0)), host_needs_w)
    unread_gpus = _unread_gpus(line, machine, work, covers_gpus, remainder_w - unread_memory_w, host_needs)
    host_w, memory_w = host_w - unread_memory_w - unread_gpus.watts, memory_w + unread_memory_w
    if not machine.memory_apart:
        host_w, memory_w = host_w + memory_w, np.zeros(size)
    host_seen, memory_seen = (np.maximum(part.seen, has_node_meter) for part in (cpu, memory))
    known = (host_seen == 1) & ((unread_gpus.seen == 0) | (work.cards == 0))  # cards that nobody holds are idle
    known_host_w = np.where(known, (host_w + unread_gpus.watts - unread_gpus.idle_w).clip(0), np.nan)

    gpu_scale = np.where(covers_gpus, scale, 1)
    cards = {name: Component(w * gpu_scale, machine.gpu_idle_w * seen, seen) for name, (w, seen) in gpus.items()}
    if floor and floor.node_w is not None:
        unexplained_w = np.minimum(host_w - modelled_w, remainder_w - machine.rest_w) * covers_gpus
        cards, overhead_w = _with_overhead(cards, unexplained_w.clip(0))
        host_w = host_w - overhead_w
    return Components(
        Component(host_w, _host_floor_w(line, machine, floor, host_w, has_node_meter, cpu.seen), host_seen),
        Component(memory_w, machine.memory_idle_w * memory_seen, memory_seen),
        cards,
        unread_gpus,
        rest_seen=has_node_meter * 1.0,
        gpus_seen=covers_gpus.astype(float),
        known_host_w=known_host_w,
    )


def _host_floor_w(
    line: Timeline, machine: Machine, floor: Floor | None, host_w: Floats, has_node_meter: Bools, cpu_seen: Floats
) -> Floats:
    watts = np.where(has_node_meter, floor_w(machine, floor, "node"), floor_w(machine, floor, "cpu") * cpu_seen)
    if floor is None:
        return watts
    learned = np.where(has_node_meter, floor.node_w is not None, (floor.cpu_w is not None) & (cpu_seen == 1))
    return np.where(learned, by_share_w(host_w, line.cpu_use, watts, machine), watts)


def _with_overhead(cards: dict[str, Component], unexplained_w: Floats) -> tuple[dict[str, Component], Floats]:
    """Busy cards make supplies and fans draw more. Add to them what the host's model leaves unexplained, up to a limit.

    Return the cards, and the power that they were given.
    """
    above_w = {name: (card.watts - card.idle_w).clip(0) for name, card in cards.items()}
    together_w = sum(above_w.values(), np.zeros(len(unexplained_w)))
    added = ratio(unexplained_w, together_w).clip(max=MOST_GPU_OVERHEAD)
    raised = {name: replace(card, watts=card.watts + added * above_w[name]) for name, card in cards.items()}
    return raised, added * together_w


def _total(tracks: Collection[Track], size: int) -> _Metered:
    watts, read, listed = np.zeros((3, size))
    for track in tracks:
        known = ~np.isnan(track.watts)
        watts += np.where(known, track.watts, 0)
        read += known
        listed += track.listed
    return _Metered(watts, ratio(read, listed))


def _cpu_out_of_apus(
    line: Timeline, machine: Machine, cpu: _Metered, gpus: dict[str, _Metered], modelled_w: Floats
) -> tuple[_Metered, dict[str, _Metered]]:
    """Move the CPUs' modelled power from the meters of chips that hold both a CPU and a GPU, evenly from each.

    If a chip drew too little for both its CPU and its idle GPU, both fall short by the same factor.
    """
    apus = [name for name, track in sorted(line.meters["gpu"].items()) if track.source == APU_SOURCE]
    cpu_w, gpus = cpu.watts, dict(gpus)
    for name in apus:
        wanted_w = modelled_w / len(apus)
        moved_w = np.minimum(wanted_w, gpus[name].watts * ratio(wanted_w, wanted_w + machine.gpu_idle_w))
        cpu_w, gpus[name] = cpu_w + moved_w, gpus[name]._replace(watts=gpus[name].watts - moved_w)
    return cpu._replace(watts=cpu_w), gpus


def _node_watts(line: Timeline, size: int) -> Floats:
    """Two node meters see the same energy, so only the first one that was read counts. NaN where none was."""
    watts = np.full(size, np.nan)
    for _, track in sorted(line.meters["node"].items()):
        watts = np.where(np.isnan(watts), track.watts, watts)
    return watts


def _fit_inside(node_w: Floats, inside_w: Floats, edges: Ints, cuts: Ints) -> tuple[Floats, Floats]:
    """Make the meters inside a node meter add up to it. Return the factor for them, and the power that they leave.

    A node meter may lag by some seconds. So in a slot where the others ever exceed it, the slot's totals are compared.
    They are scaled down only if they exceed it even then.
    """
    read = ~np.isnan(node_w)
    scale, remainder_w = np.ones(len(node_w)), np.where(read, node_w - inside_w, 0)
    if not (remainder_w < 0).any():
        return scale, remainder_w
    slot, ms = cuts.searchsorted(edges[:-1], "right") - 1, np.diff(edges) * read

    def in_slot(values: Floats) -> Floats:
        return sum_by(slot, values, len(cuts))[slot]

    lags = read & (in_slot(remainder_w.clip(max=0)) < 0)
    inside_mj, left_mj = in_slot(inside_w * ms), in_slot(remainder_w * ms)
    scale = np.where(lags & (left_mj < 0), ratio(inside_mj + left_mj, inside_mj), 1)
    return scale, np.where(lags, ratio(left_mj.clip(0), in_slot(ms * 1.0)), remainder_w)


def _unread_gpus(
    line: Timeline, machine: Machine, work: Work, covered: Bools, remainder_w: Floats, host_needs: _Needs
) -> Component:
    """Give the cards under a node meter that were not read what the host does not need, within their own limits.

    They are the cards whose meter failed, or all of the machine's if none has a meter.
    """
    tracks = line.meters["gpu"].values()
    listed, failed = sum(t.listed for t in tracks), sum(t.listed & np.isnan(t.watts) for t in tracks)
    count = np.where(covered, np.where(listed > 0, failed, machine.gpus), 0).astype(np.float64)
    at_work = np.minimum(count, np.where(listed > 0, failed, work.cards))
    idle_w = count * machine.gpu_idle_w
    # If the node drew too little for both the idle host and the idle cards, both fall short by the same factor.
    least_w = np.minimum(idle_w, remainder_w * ratio(idle_w, idle_w + host_needs.idle_w))
    most_w = idle_w + at_work * (machine.gpu_tdp_w - machine.gpu_idle_w)
    return Component(np.maximum(remainder_w - host_needs.in_use_w, least_w).clip(0, most_w), idle_w, count)
