"""How a machine's embodied carbon is written off."""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

import numpy as np

from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import ALWAYS, HOUR
from joulebook.support.clock import instant

YEAR = 8760 * HOUR


@lru_cache(maxsize=256)
def depreciation(machine: Machine) -> Steps:
    """The fraction of the embodied carbon that a year of 8,760 hours takes, over time."""
    linear = machine.depreciation == "linear"
    first = 1 / machine.lifetime_years if linear else 0.4
    if machine.commissioned is None:
        return Steps.constant(first)
    if linear:
        end = _anniversary(machine.commissioned, 0) + round(machine.lifetime_years * YEAR)
        return Steps(np.array([ALWAYS, end]), np.array([first, 0]))
    years = range(1, 100)
    edges = [ALWAYS, *(_anniversary(machine.commissioned, y) for y in years)]
    return Steps(np.array(edges), first * 0.6 ** np.array([0, *years], float))


def _anniversary(day: date, years: int) -> int:
    # Counted from the first of the month, so that 29 February has one every year.
    return instant(datetime(day.year + years, day.month, 1, tzinfo=UTC) + timedelta(days=day.day - 1))
