"""What a node's meters claim together. Each alone may be believable, and each step, while their sum is not."""

import numpy as np

from joulebook.core.accounting.components import Components, components
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.timeline import SetAside, Timeline
from joulebook.core.accounting.units import SECOND, Ints

TOGETHER = "all together"


def believed(line: Timeline, machine: Machine, cuts: Ints) -> Components:
    """The components, once the intervals in which the node would have passed its limit are set aside in `line`.

    As for one meter, any stretch has a second of slack. Each slot is judged alone, whichever are worked out with it.
    """
    parts = components(line, machine)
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
    return components(line, machine)
