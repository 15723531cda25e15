"""Forecasts a zone's intensity from its own past: its usual day, shifted by how far from usual it is now."""

import numpy as np

from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import ALWAYS, DAY, HOUR, Floats, Ints, ratio

LOOKBACK = 14 * DAY
FADE = 20 * HOUR  # an unusual level is mostly weather, so it fades: to 1/e of its size in this time


def expected(past: Steps, now: int, until: int) -> Steps:
    """The level to expect in each clock hour from `now` to `until`. Nothing from `now` on is read."""
    first = now // HOUR
    hours = max(-(-until // HOUR) - first, 1)
    edges = np.r_[ALWAYS, (first + np.arange(1, hours)) * HOUR]
    return Steps(edges, outlook(past, np.array([now]), hours)[0])


def outlook(past: Steps, now: Ints, hours: int) -> Floats:
    """`expected` for many instants: a row for each, and a column for each clock hour from the one that it is in."""
    hour, present = now // HOUR, past.at(now - 1)
    usual = _usual_day(past, hour, present)
    seen = (now - 1) // HOUR - hour  # the hour that the present level belongs to: 0, or -1 exactly on the hour
    unusual = present - usual[np.arange(len(now)), seen % 24]
    ahead = np.arange(hours)
    level = usual[:, ahead % 24] + unusual[:, None] * np.exp((seen[:, None] - ahead) * (HOUR / FADE))
    # Even wind and nuclear power emit something, so a clean day must not push a clean hour down to nothing.
    floor = np.minimum(usual.min(axis=1), present) / 2
    levels: Floats = np.maximum(level, np.minimum(floor, 2 * floor)[:, None])
    return levels


def _usual_day(past: Steps, hour: Ints, present: Floats) -> Floats:
    """The mean on earlier days of each of the 24 hours from `hour`. If no whole day is known, the present level."""
    first = hour.min() - LOOKBACK // HOUR
    starts = np.arange(first, hour.max()) * HOUR
    # The first step has no start: it stands for the time of which nothing is known.
    known = starts >= (past.edges[1] if len(past.edges) > 1 else starts[-1] + 1)
    means = past.mean(starts, starts + HOUR) * known
    at = (hour - first)[:, None] + np.arange(24)
    total, days = np.zeros(at.shape), np.zeros(at.shape)
    for back in range(24, LOOKBACK // HOUR + 1, 24):
        total += means[at - back]
        days += known[at - back]
    return np.where(days.all(axis=1, keepdims=True), ratio(total, days), present[:, None])
