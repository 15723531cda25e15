"""Checks that a node's meters together claim no more than it can draw. Each alone may pass where the sum fails."""

import numpy as np

from joulebook.core.accounting.components import Components, Work, components
from joulebook.core.accounting.floors import Floor
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.timeline import SetAside, Timeline
from joulebook.core.accounting.units import SECOND, Ints

TOGETHER = "all together"


def believable_components(line: Timeline, machine: Machine, floor: Floor | None, work: Work, cuts: Ints) -> Components:
    """Set aside in `line` the intervals in which the node would have passed its limit, and return its components.

    Any stretch of time may exceed the limit by one second's energy, as a single meter may. Each slot is judged alone,
    so the result does not depend on which slots are attributed together.
    """
    parts = components(line, machine, floor, work, cuts)
    watts, length = parts.watts, np.diff(line.edges)
    if not (over := watts > machine.limit_w).any():
        return parts
    bounds = line.edges.searchsorted(cuts)
    for slot in np.unique(bounds.searchsorted(np.flatnonzero(over), "right") - 1):
        span = slice(bounds[slot], bounds[slot + 1])
        excess = np.cumsum((watts[span] - machine.limit_w) * length[span])
        of_worst_stretch = excess - np.minimum.accumulate(excess.clip(max=0))
        absurd = span.start + np.flatnonzero(over[span] & (of_worst_stretch > machine.limit_w * SECOND))
        if not len(absurd):
            continue
        start, end = int(line.edges[absurd[0]]), int(line.edges[absurd[-1] + 1])
        line.set_aside.append(SetAside(TOGETHER, start, end, float(np.rint(watts[absurd] @ length[absurd])) / 1000))
        for tracks in line.meters.values():
            for track in tracks.values():
                track.watts[absurd] = np.nan
    return components(line, machine, floor, work, cuts)
