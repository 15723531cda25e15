"""How long a job will run and what it will draw, from the runs that are most like it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from joulebook.core.accounting.units import Floats, Ints
from joulebook.core.planning.prediction_history import Ask, History

CROWD = 3  # other people's runs count only as a mean over at least so many people
NEAREST, FADING = 20, 0.35  # so many runs give the expected value, the nth with 1 / n ** FADING of its weight
LIMIT_ELASTICITY = 0.6  # how far a short run's time follows a change of limit; one that used it all follows wholly
LOAD_POOLING = 0.2  # how far each run's load is drawn to the mean
REACH, TIE = 4.0, 0.005  # of `_central`
# A few runs understate the spread, so a range is widened by these logarithms over their effective number.
TIME_MARGIN, LOAD_MARGIN = 0.2, 0.05
CARRIED_MARGIN = 0.25  # and by this, as far as it rests on other machines
TAILS = np.array([0.08, 0.92])  # a little over 80% of past runs, as the next may be like none
SIDES, NORMAL_80 = np.array([-1.0, 0.0, 1.0]), 1.2816
UNKNOWN_TIME = np.array([0.01, 1.0, 1.0])  # with no runs to go by, as shares of the limit
QUICKER = 0.8  # an unnamed run that took less than this on fewer GPUs was another job


class Ratio(NamedTuple):
    """From one machine to another, as logarithms."""

    time: float
    load: float
    people: int


Ratios = Mapping[tuple[str, str], Ratio]
Source = Literal["user", "project", "model"]


class Basis(NamedTuple):
    source: Source
    runs: int = 0
    alike: bool = False
    origin: str = ""  # the machine that they were on, if it is another
    people: int = 0  # who ran on both, and so give the ratio


class Prediction(NamedTuple):
    """Each array is the low end of the 80% range, the expected value and the high end."""

    time_s: Floats
    work_s: Floats  # load x time, to which energy is proportional
    top_load: float
    basis: Basis


def predict(ask: Ask, own: History, project: History | None, ratios: Ratios) -> Prediction:
    """From the user's like runs, else those of others in the project, else any of either, else the model."""
    mine = _from_own(ask, own, ratios) if len(own) else None
    if mine and mine.basis.alike:
        return mine
    theirs = _from_others(ask, project, ratios) if project else None
    if theirs and (theirs.basis.alike or not mine):
        return theirs
    time, load = UNKNOWN_TIME * ask.limit_s, np.array([min(ask.idle, 1), 1, max(ask.rated, 1)])
    return mine or Prediction(time, time * load, load[-1], Basis("model"))


def _carried(ask: Ask, runs: History, ratios: Ratios) -> tuple[Floats, Floats]:
    """The logarithms of the time and the load that each run suggests for the job."""
    time, load = np.log(runs.elapsed_s), np.log(runs.load)
    for (origin, to), ratio in ratios.items():
        if to == ask.machine:
            on = runs.machine == origin
            time, load = time + on * ratio.time, load + on * ratio.load
    if ask.stated:
        used = np.minimum(runs.elapsed_s / runs.limit_s, 1)
        stretch = (LIMIT_ELASTICITY + (1 - LIMIT_ELASTICITY) * used) * np.log(ask.limit_s / runs.limit_s)
        # A job of the same name does the same work, whatever limit it is given, unless the limit stopped it.
        time += np.where(np.isnan(used) | (runs.same_name(ask) & (used < 1)), 0, stretch)
    return np.minimum(time, np.log(ask.limit_s)), load


def _from_own(ask: Ask, runs: History, ratios: Ratios) -> Prediction:
    relevance = runs.relevance(ask)
    order = np.argsort(-relevance, kind="stable")
    weight = np.exp(relevance[order]) / (np.arange(len(runs)) + 0.5) ** FADING
    weight /= weight.sum()
    time, load = (values[order] for values in _carried(ask, runs, ratios))
    near = weight[:NEAREST] / weight[:NEAREST].sum()
    pooled = load[:NEAREST] + LOAD_POOLING * (near @ load[:NEAREST] - load[:NEAREST])
    chosen = _central(time[:NEAREST] + pooled, near)
    usual_time, usual_load = float(chosen @ time[:NEAREST]), float(chosen @ pooled)
    thin, away = weight @ weight, weight @ (runs.machine[order] != ask.machine)

    def spread(values: Floats, expected: float, margin: float) -> Floats:
        rank = values.argsort()
        low, high = values[rank[weight[rank].cumsum().searchsorted(TAILS)]]
        ends = np.array([min(low, expected), expected, max(high, expected)])
        widened: Floats = np.exp(ends + SIDES * (margin * thin + CARRIED_MARGIN * away))
        return widened

    return _within_limit(
        ask,
        spread(time, usual_time, TIME_MARGIN),
        spread(time + load, usual_time + usual_load, TIME_MARGIN + LOAD_MARGIN),
        spread(load, usual_load, LOAD_MARGIN),
        _basis(ask, runs, order[:NEAREST], ratios),
    )


def _central(values: Floats, weight: Floats) -> Floats:
    """Weights on the values that are least far from the rest.

    Far is far, however far: a job that either fails at once or runs for hours is expected to do the likelier, and
    not something in between.
    """
    distance = np.tanh(np.abs(values[:, None] - values) / REACH) @ weight
    distance[weight < weight[0] / 100] = np.inf
    chosen: Floats = np.exp((distance.min() - distance) / TIE)
    chosen /= chosen.sum()
    return chosen


def _basis(ask: Ask, runs: History, nearest: Ints, ratios: Ratios) -> Basis:
    like = runs.alike(ask)
    first = nearest[like[nearest].argmax()]
    origin, count = str(runs.machine[first]), (runs.machine == runs.machine[first]) & (like == like[first])
    ratio = ratios.get((origin, ask.machine))
    away = origin if origin != ask.machine else ""
    return Basis("user", int(count.sum()), bool(like[first]), away, ratio.people if ratio else 0)


def _from_others(ask: Ask, runs: History, ratios: Ratios) -> Prediction | None:
    """Means over people, never a quantile, which would be one person's run."""
    like, here = runs.alike(ask) & runs.finished, runs.machine == ask.machine
    for is_like, chosen in ((True, like & here), (True, like), (False, here), (False, np.ones(len(runs), bool))):
        people, whose, counts = np.unique(runs.person[chosen], return_inverse=True, return_counts=True)
        if len(people) < CROWD:
            continue
        time, load = (values[chosen] for values in _carried(ask, runs, ratios))
        values, weight = np.array([time, time + load, load]), 1 / (counts[whose] * len(people))
        mean, away = values @ weight, ~here[chosen] @ weight
        margin = np.array([TIME_MARGIN, TIME_MARGIN + LOAD_MARGIN, LOAD_MARGIN]) / len(people) + CARRIED_MARGIN * away
        width = NORMAL_80 * np.sqrt((values - mean[:, None]) ** 2 @ weight) + margin
        time_s, work_s, loads = np.exp(mean[:, None] + width[:, None] * SIDES)
        origin = "other machines" if away > 0.5 else ""
        return _within_limit(ask, time_s, work_s, loads, Basis("project", int(chosen.sum()), is_like, origin))
    return None


def _within_limit(ask: Ask, time_s: Floats, work_s: Floats, load: Floats, basis: Basis) -> Prediction:
    return Prediction(np.minimum(time_s, ask.limit_s), np.minimum(work_s, load[-1] * ask.limit_s), load[-1], basis)


def fewer_gpus(ask: Ask, own: History) -> dict[int, Prediction]:
    """For each number of GPUs with which the user has run this job here, up to the one asked for, which is last.

    It is empty unless they have used that one.
    """
    named = own.same_name(ask)
    same = named if named.any() else (own.name == "") & own.same_limit(ask)
    whole = own.finished & ~(own.elapsed_s >= own.limit_s)  # one that timed out shows too little time
    runs = own[same & whole & (own.machine == ask.machine) & (own.gpus >= 1) & (own.gpus <= ask.gpus)]
    if ask.gpus not in runs.gpus:
        return {}
    # Without the limit, which would cut short a time that it cannot hold.
    unlimited = ask._replace(limit_s=np.inf, stated=False)
    found = {int(n): _from_own(unlimited._replace(gpus=n), runs[runs.gpus == n], {}) for n in np.unique(runs.gpus)}
    least = 0 if named.any() else QUICKER * found[int(ask.gpus)].time_s[1]
    return {n: p for n, p in found.items() if n == ask.gpus or least <= p.time_s[1] < ask.limit_s}
