"""Keeps only one meter where two sensors see the same component.

The choice depends on which meters exist, not on which answered this time. The service fills in a meter's missing
values, so using the other meter for that time would count the energy twice.
"""

from __future__ import annotations

from ..reading import Meter
from .amdgpu import APU_SOURCE
from .base import Problem, Sample


def _rival(meter: Meter, present: set[tuple[str, str]]) -> str | None:
    """The source that is preferred for this meter's energy, if there is one."""
    better: list[tuple[str, str]] = []
    if meter.source == APU_SOURCE:
        return None
    if meter.kind in ("cpu", "memory"):
        better.append(("gpu", APU_SOURCE))
    if meter.kind in ("cpu", "memory") and meter.source != "cray":
        better.append((meter.kind, "cray"))
    if meter.kind in ("cpu", "memory") and meter.source != "grace" and ("cpu", "cray") not in present:
        better.append(("cpu", "grace"))  # the socket's rail includes its memory
    if meter.kind == "gpu" and meter.source == "cray":
        # A driver knows which card is which, while the order of Cray's counters is only assumed.
        better += sorted((kind, source) for kind, source in present if kind == "gpu" and source != "cray")
    return next((source for kind, source in better if (kind, source) in present), None)


def drop_overlaps(sample: Sample) -> None:
    present: set[tuple[str, str]] = {(meter.kind, meter.source) for meter in sample.meters}
    dropped = {meter.id: rival for meter in sample.meters if (rival := _rival(meter, present))}
    sample.notes += [Problem(f"{name} is left out, since {rival} covers it", "") for name, rival in dropped.items()]
    sample.meters = [meter for meter in sample.meters if meter.id not in dropped]
    # A job keeps the cards that it is first given, so offer none of Cray's while a driver may still be starting.
    unsure = {meter.id for meter in sample.meters if sample.pending and meter.source == "cray"}
    sample.slots = [slot for slot in sample.slots if slot.card not in dropped and slot.card not in unsure]
