"""From a node's meters to its components: the CPU with the rest of the host, memory, and each GPU."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.timeline import Timeline, Track
from joulebook.core.accounting.units import Floats, ratio


@dataclass(frozen=True)
class Component:
    """In each interval of a timeline."""

    watts: Floats  # what meters saw
    idle_w: Floats
    seen: Floats  # the fraction of the component that they cover


@dataclass(frozen=True)
class Components:
    cpu: Component
    memory: Component
    gpus: dict[str, Component]
    unread_gpus: Component  # together, as far as a node meter shows them; `seen` counts them
    rest_seen: Floats  # 1 where a node meter covers fans, supplies and network
    gpus_seen: Floats  # 1 where it covers the GPUs, with or without meters of their own

    @property
    def watts(self) -> Floats:
        return sum(
            (gpu.watts for gpu in self.gpus.values()), self.cpu.watts + self.memory.watts + self.unread_gpus.watts
        )


def components(line: Timeline, machine: Machine) -> Components:
    size = len(line.edges) - 1
    (cpu, cpu_seen), (memory, memory_seen), (other, _) = (
        _total(line.meters[kind].values(), size) for kind in ("cpu", "memory", "other")
    )
    gpus = {gpu: _total([track], size) for gpu, track in sorted(line.meters["gpu"].items())}

    # Two node meters see the same energy, so the first that was read counts.
    node = np.full(size, np.nan)
    for _, track in sorted(line.meters["node"].items()):
        node = np.where(np.isnan(node), track.watts, node)
    whole = ~np.isnan(node)
    over_gpus = whole & (not machine.node_meter_excludes_gpus)

    parts = cpu + memory + other + over_gpus * sum(watts for watts, _ in gpus.values())
    scale = np.where(whole & (parts > node), ratio(node, parts), 1)
    left = np.where(whole, np.maximum(node - parts, 0), 0)
    host, memory = (cpu + other) * scale + left, memory * scale

    # Not all that is left is the CPU's, where memory has no meter or a card's meter failed.
    spare = np.minimum(left, host + memory * (not machine.memory_apart) - machine.idle_w).clip(0)
    unread_memory = np.minimum(spare, machine.memory_idle_w * (1 - memory_seen))
    unread = over_gpus * sum(t.listed & np.isnan(t.watts) for t in line.meters["gpu"].values()) * 1.0
    busy_w = np.nan_to_num(line.cpu_use) * max(machine.cpu_tdp_w - machine.idle_w, 0)
    for_cards = np.where(cpu_seen == 1, left - machine.rest_w, spare - busy_w)
    unread_w = (for_cards - unread_memory).clip(0, unread * machine.gpu_tdp_w)
    host, memory = host - unread_memory - unread_w, memory + unread_memory
    if not machine.memory_apart:
        host, memory = host + memory, np.zeros(size)
    memory_seen = np.maximum(memory_seen, whole)
    host_idle = np.where(whole, machine.idle_w, (machine.idle_w - machine.rest_w) * cpu_seen)
    return Components(
        Component(host, host_idle, np.maximum(cpu_seen, whole)),
        Component(memory, machine.memory_idle_w * memory_seen, memory_seen),
        {
            gpu: Component(watts * np.where(over_gpus, scale, 1), machine.gpu_idle_w * seen, seen)
            for gpu, (watts, seen) in gpus.items()
        },
        unread_gpus=Component(unread_w, unread * machine.gpu_idle_w, unread),
        rest_seen=whole * 1.0,
        gpus_seen=over_gpus * 1.0,
    )


def _total(tracks: Collection[Track], size: int) -> tuple[Floats, Floats]:
    """The power of alike meters, and the fraction of them that was read."""
    watts, read, listed = np.zeros((3, size))
    for track in tracks:
        known = ~np.isnan(track.watts)
        watts += np.where(known, track.watts, 0)
        read += known
        listed += track.listed
    return watts, ratio(read, listed)
