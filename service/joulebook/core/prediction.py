"""How long a job will run and what it will draw, from runs that have ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from joulebook.core.units import Bools, Floats, Ints

DEPTH = 200  # runs looked back on
CROWD = 3  # other people's runs count only as a mean over at least so many people

# How much more a run counts, as a logarithm, for each thing that it shares with the job.
SAME_NAME, SAME_LIMIT, SAME_SIZE, SAME_MACHINE, FINISHED = 8.0, 3.0, 2.0, 4.0, 1.5
FADING = 1.0  # the nth most alike run counts 1 / n ** FADING
LIMIT_ELASTICITY = 0.5  # how a run's time follows a change of its limit
# A few runs understate the spread, so a range is widened by this logarithm over their effective number.
TIME_MARGIN, LOAD_MARGIN = 0.1, 0.05
CARRIED_MARGIN = 0.25  # and by this, as far as it rests on other machines
QUICKER = 0.8
QUANTILES = np.array([0.1, 0.5, 0.9])
SIDES = np.array([-1.0, 0.0, 1.0])
NORMAL_80 = 1.2816
# With no runs to go by: the share of its limit that a job uses.
UNKNOWN_TIME = np.array([0.01, 1.0, 1.0])


@dataclass(frozen=True)
class History:
    """Runs that have ended, the newest first."""

    person: Ints
    machine: NDArray[np.str_]
    name: NDArray[np.str_]  # may be empty
    cores: Floats
    gpus: Floats
    limit_s: Floats  # NaN if not known
    elapsed_s: Floats
    load: Floats  # its power, as a multiple of what its machine's model gives for the shares held
    finished: Bools  # it did not fail, and was not cancelled

    def __len__(self) -> int:
        return len(self.person)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, name)[rows] for name in self.__dataclass_fields__))

    @cached_property
    def machines(self) -> tuple[list[str], Ints]:
        """The distinct ones, and each run's index among them."""
        names, index = np.unique(self.machine, return_inverse=True)
        return names.tolist(), index


class Ask(NamedTuple):
    machine: str
    name: str
    cores: float
    gpus: float
    limit_s: float
    stated: bool = True  # whether the limit is the user's own, and so says something about the job
    idle: float = 0.3  # the least and the most that the machine's figures allow, as loads
    rated: float = 1.0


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
    alike: bool = False  # they share the job's name, or with no name its size and limit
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


def alike(ask: Ask, runs: History) -> Bools:
    """By name; and where either has none, by size and limit."""
    named = (runs.name != "") & bool(ask.name)
    return np.where(named, runs.name == ask.name, _same_size(ask, runs) & same_limit(ask, runs))


def _same_size(ask: Ask, runs: History) -> Bools:
    same: Bools = (runs.cores == ask.cores) & (runs.gpus == ask.gpus)
    return same


def same_limit(ask: Ask, runs: History) -> Bools:
    same: Bools = (runs.limit_s == ask.limit_s) | np.isnan(runs.limit_s) | (not ask.stated)
    return same


def _carried(ask: Ask, runs: History, ratios: Ratios) -> tuple[Floats, Floats]:
    """The logarithms of the time and the load that each run suggests for the job."""
    names, index = runs.machines
    shift = np.array([ratios.get((name, ask.machine), (0.0, 0.0))[:2] for name in names])[index]
    time = np.log(runs.elapsed_s) + shift[:, 0]
    if ask.stated:
        # A job of the same name does the same work, whatever limit it is given.
        other_work = (runs.name != ask.name) | (not ask.name)
        time += np.where(other_work & (runs.limit_s > 0), LIMIT_ELASTICITY * np.log(ask.limit_s / runs.limit_s), 0)
    return np.minimum(time, np.log(ask.limit_s)), np.log(runs.load) + shift[:, 1]


def _from_own(ask: Ask, runs: History, ratios: Ratios) -> Prediction:
    here, like = runs.machine == ask.machine, alike(ask, runs)
    score = SAME_LIMIT * same_limit(ask, runs) + SAME_SIZE * _same_size(ask, runs)
    score += SAME_NAME * (runs.name == ask.name) * bool(ask.name) + SAME_MACHINE * here + FINISHED * runs.finished
    order = np.argsort(-score, kind="stable")
    weight = np.empty(len(runs))
    weight[order] = np.exp(score[order]) / np.arange(1, len(runs) + 1) ** FADING
    weight /= weight.sum()

    def spread(values: Floats, margin: float) -> Floats:
        rank = np.argsort(values)
        found = values[rank[np.searchsorted(np.cumsum(weight[rank]), QUANTILES)]]
        return np.exp(found + SIDES * (margin * (weight @ weight) + CARRIED_MARGIN * (weight @ ~here)))

    time, load = _carried(ask, runs, ratios)
    best = order[0]
    counted = (runs.machine == runs.machine[best]) & (like | ~like[best])
    basis = _basis("user", ask, runs.machine[best], int(counted.sum()), bool(like[best]), ratios)
    ranges = spread(time, TIME_MARGIN), spread(time + load, TIME_MARGIN + LOAD_MARGIN), spread(load, LOAD_MARGIN)
    return _within_limit(ask, *ranges, basis)


def _from_others(ask: Ask, runs: History, ratios: Ratios) -> Prediction | None:
    """Means over people, never a quantile, which would be one person's run."""
    like, here = alike(ask, runs) & runs.finished, runs.machine == ask.machine
    for is_like, chosen in ((True, like & here), (True, like), (False, here), (False, np.ones(len(runs), bool))):
        people, whose, counts = np.unique(runs.person[chosen], return_inverse=True, return_counts=True)
        if len(people) < CROWD:
            continue
        time, load = (values[chosen] for values in _carried(ask, runs, ratios))
        values, weight = np.array([time, time + load, load]), 1 / (counts[whose] * len(people))
        mean, away = values @ weight, ~here[chosen] @ weight
        margin = np.array([TIME_MARGIN, TIME_MARGIN + LOAD_MARGIN, LOAD_MARGIN]) + CARRIED_MARGIN * away
        width = NORMAL_80 * np.sqrt((values - mean[:, None]) ** 2 @ weight) + margin
        time_s, work_s, loads = np.exp(mean[:, None] + width[:, None] * SIDES)
        origin = "other machines" if away > 0.5 else ""
        return _within_limit(ask, time_s, work_s, loads, Basis("project", int(chosen.sum()), is_like, origin))
    return None


def _basis(source: Source, ask: Ask, origin: str, runs: int, like: bool, ratios: Ratios) -> Basis:
    if origin == ask.machine:
        return Basis(source, runs, like)
    ratio = ratios.get((origin, ask.machine))
    return Basis(source, runs, like, str(origin), ratio.people if ratio else 0)


def _within_limit(ask: Ask, time_s: Floats, work_s: Floats, load: Floats, basis: Basis) -> Prediction:
    top = max(load[-1], work_s[1] / ask.limit_s)
    return Prediction(np.minimum(time_s, ask.limit_s), np.minimum(work_s, top * ask.limit_s), top, basis)


def fewer_gpus(ask: Ask, own: History) -> dict[int, Prediction]:
    """For each number of GPUs with which the user has run this job here, up to the one asked for, which is last.

    It is empty unless they have used both that one and a smaller one.
    """
    named = own.name == ask.name if ask.name else np.zeros(len(own), bool)
    same = named if named.any() else (own.name == "") & same_limit(ask, own)
    whole = own.finished & ~(own.elapsed_s >= own.limit_s)  # one that timed out shows too little time
    runs = own[same & whole & (own.machine == ask.machine) & (own.gpus >= 1) & (own.gpus <= ask.gpus)]
    # Without the limit, which would cut short a time that it cannot hold.
    unlimited = ask._replace(limit_s=np.inf, stated=False)
    found = {int(n): _from_own(unlimited._replace(gpus=n), runs[runs.gpus == n], {}) for n in np.unique(runs.gpus)}
    if ask.gpus not in found:
        return {}
    # With no name to go by, a run that was much quicker on fewer GPUs was another job.
    least = 0 if named.any() else QUICKER * found[int(ask.gpus)].time_s[1]
    return {n: p for n, p in found.items() if n == ask.gpus or least <= p.time_s[1] < ask.limit_s}
