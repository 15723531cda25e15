"""Works out which cards a job holds from what its prolog announced.

A UUID names its card. A number depends on the order in which Slurm lists the node's GPUs. Of the orders that Slurm can
use, this takes the one that fits the most recent jobs, and among equals the one that Slurm's configuration implies.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Optional

from .hooks import Event
from .sensors.base import Gres, Sample, Slot

log = logging.getLogger(__name__)

REMEMBERED_JOBS = 100
BY_FILE, BY_BUS = "the device files", "the PCI bus"

Order = Sequence[Optional[Slot]]  # None is a GPU that Slurm lists and no driver sees


def _file_key(slot: Slot) -> list[tuple[str, int]]:
    """Sorts nvidia2 before nvidia10, as Slurm does."""
    return [(name, int(number)) for file in slot.files for name, number in re.findall(r"(\D+)(\d+)", file)]


def _listed(slots: list[Slot], gres: Gres) -> Order:
    """The GPUs that gres.conf names by their files. A MIG instance has its card's file, and two of its own."""
    order: list[Slot | None] = []
    for device in gres.devices:
        named = [slot for slot in slots if device.intersection(slot.files) and slot not in order]
        order.append(max(named, key=lambda slot: len(device.intersection(slot.files)), default=None))
    return order if any(order) else []


def _detected(slots: list[Slot], gres: Gres) -> list[Slot]:
    """The GPUs that AutoDetect keeps, by file. slurm.conf may ask for only some of them, by type and count."""
    by_file = sorted(slots, key=_file_key)
    if not gres.counts or any(slot.instance is not None for slot in slots):
        return by_file
    listed = _listed(slots, gres)
    listed_first = sorted(by_file, key=lambda slot: slot not in listed)
    kept: list[Slot] = []
    for kind, count in gres.counts:
        kept += [slot for slot in listed_first if slot not in kept and (kind in slot.model or not slot.model)][:count]
    if len(kept) < sum(count for _, count in gres.counts):
        return [] if listed else by_file  # the types match no card, so Slurm goes by the files that are listed
    return sorted(kept, key=_file_key)


def _autodetect_orders(slots: list[Slot], gres: Gres) -> Iterator[tuple[str, Order]]:
    detected = _detected(slots, gres)
    if gres.autodetect == "nvidia":  # this plugin does not record the order of the bus
        yield "AutoDetect=nvidia", detected
    cards = list(dict.fromkeys(slot.card for slot in slots))
    whole = [slot for slot in slots if slot in detected and slot.instance is None]
    instances = [slot for slot in detected if slot.instance is not None]
    # Before 23.02, an instance was sorted by its index within its card, among the whole cards' places on the bus.
    interleaved = sorted(detected, key=lambda slot: cards.index(slot.card) if slot.instance is None else slot.instance)
    if not instances:
        interleaved = whole
    orders = [("AutoDetect", whole + instances), ("AutoDetect before Slurm 23.02", interleaved)]
    yield from reversed(orders) if gres.before_23_02 and instances else orders


def _countable(slots: list[Slot], gres: Gres) -> list[Slot]:
    """The GPUs among which a number can be found by counting. There are none if counting could name the wrong card."""
    nvidia = [slot for slot in slots if any(file.startswith("nvidia") for file in slot.files)]
    amd = [slot for slot in slots if slot not in nvidia]
    if nvidia and amd:  # AutoDetect finds the cards of only one maker
        slots = {"nvml": nvidia, "nvidia": nvidia, "rsmi": amd}.get(gres.autodetect, [])
    return slots if len(slots) >= sum(count for _, count in gres.counts) else []


def _orders(slots: list[Slot], gres: Gres | None, option: str) -> dict[str, Order]:
    """The orders that Slurm may be using, the likeliest first."""
    if option != "auto":
        return {"the --gpu-order option": sorted(slots, key=_file_key) if option == "minor" else slots}
    if not any(slot.files for slot in slots):  # Cray's counters, which --cray-accels puts in order
        return {"Cray's counters": slots}
    gres = gres or Gres()
    listed, slots = {"gres.conf": _listed(slots, gres)}, _countable(slots, gres)
    if not slots and gres.autodetect != "off":  # Slurm then does not go by the order of the listed files
        return {}
    plain: dict[str, Order] = {BY_FILE: sorted(slots, key=_file_key), BY_BUS: slots}
    detected = dict(_autodetect_orders(slots, gres))
    orders = listed | plain | detected if gres.autodetect == "off" else detected | listed | plain
    return {name: order for name, order in orders.items() if order}


def _numbered(order: Order, number: str) -> Slot | None:
    return order[int(number)] if number.isdecimal() and int(number) < len(order) else None


class GpuNumbers:
    def __init__(self, option: str = "auto") -> None:
        self._option = option
        self._slots: list[Slot] = []
        self._gres: Gres | None = None
        self._orders: dict[str, Order] = {}
        # For each job, its GPU numbers and the cards that it is known to have had.
        self._evidence: dict[str, tuple[list[str], set[str]]] = {}
        self.basis = ""  # the name of the order in use

    @property
    def order(self) -> Order:
        return self._orders.get(self.basis, [])

    def update(self, sample: Sample) -> None:
        # With a card missing, every later number would point at its neighbour.
        numbered = bool(sample.slots) and sum(meter.kind == "gpu" for meter in sample.meters) >= sample.gpu_count
        if (sample.slots, sample.gres, numbered) != (self._slots, self._gres, bool(self._orders)):
            self._slots, self._gres = sample.slots, sample.gres
            self._orders = _orders(sample.slots, sample.gres, self._option) if numbered else {}
            self._evidence.clear()
            self._choose()

    def observe(self, event: Event, computes_on: Collection[str]) -> None:
        """Learn from the UUIDs that came with a job's numbers, or else from the cards that it computes on."""
        cards = {slot.card for slot in self._slots if slot.uuid in (event.uuids or ())} or set(computes_on)
        if cards and event.gpus and self._evidence.get(event.job_id) != (event.gpus, cards):
            self._evidence[event.job_id] = event.gpus, cards
            if len(self._evidence) > REMEMBERED_JOBS:
                del self._evidence[next(iter(self._evidence))]
            self._choose()

    def shares(self, event: Event) -> dict[str, float] | None:
        """The share that the job holds of each card, or None if one of its GPUs is unknown."""
        if event.gpus is None:
            return None
        shares: dict[str, float] = {}
        for number, uuid in dict(zip(event.gpus, event.uuids or event.gpus)).items():
            named = [slot for slot in self._slots if slot.uuid == uuid]
            if not (slot := named[0] if len(named) == 1 else _numbered(self.order, number)):
                return None
            shares[slot.card] = shares.get(slot.card, 0) + slot.share * self._fraction(event, slot)
        return {card: min(1, round(share, 12)) for card, share in shares.items()}

    def _fraction(self, event: Event, slot: Slot) -> float:
        """The part of one of its GPUs that a job with an MPS share or with shards holds."""
        if event.mps_percent:
            return min(1, event.mps_percent / 100)
        if not (event.shards and event.gpus and self._gres):
            return 1
        listed = (count for device, count in self._gres.shards.items() if device.intersection(slot.files))
        gpu_shards = next(listed, self._gres.node_shards / len(self.order or self._slots))
        return min(1, event.shards / len(event.gpus) / gpu_shards) if gpu_shards else 1

    def _misfits(self, order: Order) -> int:
        """How many jobs had a card that their numbers do not give them in this order."""
        return sum(
            not cards <= {slot.card for number in numbers if (slot := _numbered(order, number))}
            for numbers, cards in self._evidence.values()
        )

    def _choose(self) -> None:
        before = self.basis
        self.basis = min(self._orders, key=lambda name: self._misfits(self._orders[name]), default="")
        if self.basis and self.basis != before:
            log.info("taking Slurm's GPU numbers to follow %s", self.basis)
