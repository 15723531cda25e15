"""Divides what a node's meters saw between its components: the host (CPUs and the rest), memory and each GPU."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from joulebook.core.accounting.model import Parts
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.timeline import Timeline, Track
from joulebook.core.accounting.units import Bools, Floats, ratio


@dataclass(frozen=True)
class Component:
    """Each array has a value for each interval of a timeline."""

    watts: Floats  # what meters saw
    idle_w: Floats
    seen: Floats  # the fraction of the component that they cover


@dataclass(frozen=True)
class Components:
    cpu: Component
    memory: Component
    gpus: dict[str, Component]
    unread_gpus: Component  # what a node meter shows of the cards whose own meter failed; `seen` counts those cards
    rest_seen: Floats  # 1 where a node meter covers fans, supplies and network
    gpus_seen: Floats  # 1 where a node meter covers the GPUs, whether or not they have meters of their own

    @property
    def watts(self) -> Floats:
        return sum(
            (gpu.watts for gpu in self.gpus.values()), self.cpu.watts + self.memory.watts + self.unread_gpus.watts
        )

    @property
    def seen_by_part(self) -> Floats:
        """How much of each of the model's parts the meters cover."""
        return np.array(Parts(cpu=self.cpu.seen, memory=self.memory.seen, gpu=self.gpus_seen, rest=self.rest_seen))


class _Metered(NamedTuple):
    """The meters of one kind, together."""

    watts: Floats
    seen: Floats  # the fraction of them that was read


def components(line: Timeline, machine: Machine) -> Components:
    size = len(line.edges) - 1
    cpu, memory, other = (_total(line.meters[kind].values(), size) for kind in ("cpu", "memory", "other"))
    gpus = {gpu: _total([track], size) for gpu, track in sorted(line.meters["gpu"].items())}
    node_w = _node_watts(line, size)
    has_node_meter = ~np.isnan(node_w)
    covers_gpus = has_node_meter & (not machine.node_meter_excludes_gpus)

    # The node meter is the total. Meters inside it are scaled down if they exceed it; else the host gets the remainder.
    inside_w = cpu.watts + memory.watts + other.watts + covers_gpus * sum(gpu.watts for gpu in gpus.values())
    scale = np.where(has_node_meter & (inside_w > node_w), ratio(node_w, inside_w), 1)
    remainder_w = np.where(has_node_meter, np.maximum(node_w - inside_w, 0), 0)
    host_w, memory_w = (cpu.watts + other.watts) * scale + remainder_w, memory.watts * scale

    # What lifts the host above idle may really be memory that has no meter, or a card whose meter failed.
    spare_w = np.minimum(remainder_w, host_w + memory_w * (not machine.memory_apart) - machine.idle_w).clip(0)
    unread_memory_w = np.minimum(spare_w, machine.memory_idle_w * (1 - memory.seen))
    not_host_w = _not_the_hosts(line, machine, cpu.seen, remainder_w, spare_w)
    unread_gpus = _unread_gpus(line, machine, covers_gpus, available_w=not_host_w - unread_memory_w)
    host_w, memory_w = host_w - unread_memory_w - unread_gpus.watts, memory_w + unread_memory_w
    if not machine.memory_apart:
        host_w, memory_w = host_w + memory_w, np.zeros(size)

    host_idle_w = np.where(has_node_meter, machine.idle_w, (machine.idle_w - machine.rest_w) * cpu.seen)
    memory_seen, gpu_scale = np.maximum(memory.seen, has_node_meter), np.where(covers_gpus, scale, 1)
    return Components(
        Component(host_w, host_idle_w, np.maximum(cpu.seen, has_node_meter)),
        Component(memory_w, machine.memory_idle_w * memory_seen, memory_seen),
        {name: Component(gpu.watts * gpu_scale, machine.gpu_idle_w * gpu.seen, gpu.seen) for name, gpu in gpus.items()},
        unread_gpus,
        rest_seen=has_node_meter * 1.0,
        gpus_seen=covers_gpus.astype(float),
    )


def _total(tracks: Collection[Track], size: int) -> _Metered:
    watts, read, listed = np.zeros((3, size))
    for track in tracks:
        known = ~np.isnan(track.watts)
        watts += np.where(known, track.watts, 0)
        read += known
        listed += track.listed
    return _Metered(watts, ratio(read, listed))


def _node_watts(line: Timeline, size: int) -> Floats:
    """Two node meters see the same energy, so only the first one that was read counts. NaN where none was."""
    watts = np.full(size, np.nan)
    for _, track in sorted(line.meters["node"].items()):
        watts = np.where(np.isnan(watts), track.watts, watts)
    return watts


def _not_the_hosts(line: Timeline, machine: Machine, cpu_seen: Floats, remainder_w: Floats, spare_w: Floats) -> Floats:
    """The part of the remainder that the host does not explain.

    With all CPUs metered, the host still needs only its fans and supplies. Otherwise the CPUs' use is modelled.
    """
    busy_w = np.nan_to_num(line.cpu_use) * max(machine.cpu_tdp_w - machine.idle_w, 0)
    return np.where(cpu_seen == 1, remainder_w - machine.rest_w, spare_w - busy_w)


def _unread_gpus(line: Timeline, machine: Machine, covered: Bools, available_w: Floats) -> Component:
    """Cards under a node meter whose own meter failed get the available power, up to their TDP."""
    count = covered * sum(t.listed & np.isnan(t.watts) for t in line.meters["gpu"].values()) * 1.0
    return Component(available_w.clip(0, count * machine.gpu_tdp_w), count * machine.gpu_idle_w, count)
