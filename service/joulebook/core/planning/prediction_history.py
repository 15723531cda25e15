"""Past runs, and how relevant each is to a job that has not begun."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from joulebook.core.accounting.units import Bools, Floats, Ints

DEPTH = 200  # how many past runs are read

# How much more a run counts, as a logarithm. The first group was fitted as docs/quotes.md says.
SAME_LIMIT, SAME_SIZE, SAME_BOTH, TO_ITS_LIMIT = 1.4, 0.5, 0.8, 0.4
SIZE_DISTANCE, AGE = 0.9, 0.6  # subtracted for each factor of e
PRELUDE, PRELUDE_WIDTH = (0.6, 0.4), 0.3  # subtracted if the two runs before it differ from the latest two
# These are ranked by judgement: each outweighs those after it.
SAME_NAME, SAME_MACHINE, SAME_GPUS, SAME_NAME_AND_SIZE, FINISHED = 8.0, 4.0, 3.0, 2.0, 1.5


class Ask(NamedTuple):
    """A job on a machine."""

    machine: str
    name: str
    cores: float
    gpus: float
    limit_s: float
    stated: bool = True  # whether the limit is the user's own, and so says something about the job
    idle: float = 0.3  # the least and the most that the machine's figures allow, as loads
    rated: float = 1.0


@dataclass(frozen=True)
class History:
    """Each array has a value for each run, the newest first."""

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

    def same_name(self, ask: Ask) -> Bools:
        same: Bools = (self.name == ask.name) & bool(ask.name)
        return same

    def same_size(self, ask: Ask) -> Bools:
        same: Bools = (self.cores == ask.cores) & (self.gpus == ask.gpus)
        return same

    def same_limit(self, ask: Ask) -> Bools:
        """A limit that is not known counts as the same."""
        same: Bools = (self.limit_s == ask.limit_s) | np.isnan(self.limit_s) | (not ask.stated)
        return same

    def alike(self, ask: Ask) -> Bools:
        """A run is like the job if it has the same name. If either has no name, their size and limit are compared."""
        named = (self.name != "") & bool(ask.name)
        return np.where(named, self.name == ask.name, self.same_size(ask) & self.same_limit(ask))

    def relevance(self, ask: Ask) -> Floats:
        """The logarithm of each run's weight."""
        name, size, limit = self.same_name(ask), self.same_size(ask), self.same_limit(ask)
        score = self._standing + SAME_LIMIT * limit + SAME_SIZE * size + SAME_BOTH * (size & limit)
        score += SAME_NAME * name + SAME_NAME_AND_SIZE * (name & size) + SAME_GPUS * (self.gpus == ask.gpus)
        score -= SIZE_DISTANCE * np.abs(np.log(self.cores / ask.cores))
        here, like = self.machine == ask.machine, self.alike(ask)
        # The same job on another machine says more than another job on this one.
        carried = like & (not (like & here).any())
        total: Floats = score + SAME_MACHINE * here + SAME_NAME * carried
        return total

    @cached_property
    def _standing(self) -> Floats:
        """The part of the relevance that does not depend on the job.

        Work often comes in rounds, such as a test, a failure and then the real thing. So a run counts more if the two
        runs before it were like the latest two.
        """
        used = np.log(self.elapsed_s / np.where(np.isnan(self.limit_s), 1, self.limit_s))
        score = FINISHED * self.finished + TO_ITS_LIMIT * (self.elapsed_s > 0.95 * self.limit_s)
        age = np.arange(len(self))
        for back, weight in enumerate(PRELUDE):
            before, latest = (used.take(rows, mode="clip") for rows in (age + back + 1, back))
            score -= weight * np.tanh(np.abs(before - latest) / PRELUDE_WIDTH)
        total: Floats = score - AGE * np.log1p(age)
        return total
