"""A meter's energy from its counter, or from its power while the counter is missing or stuck."""

from __future__ import annotations

from .. import arithmetic

STUCK_AFTER_S = 1  # a working counter moves at least ten times a second


class Energy:
    def __init__(self, stuck_after_s: float = STUCK_AFTER_S) -> None:
        self._stuck_after_s = stuck_after_s
        self.total_j = 0.0
        self.epoch = 0
        self.from_power = False
        self._then: float | None = None
        self._counter_j: float | None = None
        self._power_w: float | None = None
        self._advance_j = 0.0  # taken from power since the counter last moved

    def update(self, now: float, counter_j: float | None, power_w: float | None) -> float | None:
        """Return the cumulative energy, or None if these values do not tell it."""
        if counter_j is None and power_w is None:
            return None
        if self._then is None:
            self.from_power = counter_j is None
        else:
            now = max(now, self._then)  # a poll may have run since this reading's instant
            span_s = now - self._then
            drawn_j = self._integrate(span_s, power_w)
            if counter_j is not None and self._counter_j is not None and counter_j != self._counter_j:
                self._count(counter_j - self._counter_j, drawn_j)
            elif counter_j == self._counter_j and not self.from_power and span_s < self._stuck_after_s:
                return self.total_j
            elif drawn_j is not None:
                self.total_j += drawn_j
                self._advance_j = 0 if self._counter_j is None else self._advance_j + drawn_j
                self.from_power = True
            elif power_w is None and self._counter_j is not None:
                return None  # the counter is stuck and there is no power; it may still catch up
            else:
                self.restart()
        self._then, self._power_w = now, power_w
        if counter_j is not None:
            self._counter_j = counter_j
        return self.total_j

    def restart(self) -> None:
        """Mark the energy since the last value as unknown."""
        self.epoch += 1
        self._then = self._counter_j = None
        self._advance_j = 0

    def _integrate(self, span_s: float, power_w: float | None) -> float | None:
        if power_w is None or self._power_w is None or span_s > arithmetic.MAX_POWER_SPAN_S:
            return None
        return float(arithmetic.drawn_j(self._power_w, power_w, span_s))

    def _count(self, change_j: float, drawn_j: float | None) -> None:
        gain_j, known = arithmetic.counter_gain(change_j)
        if not known:
            self.restart()  # the counter was reset, or wrapped at an unknown value
        else:
            # A counter that comes back may include the time it was out, which is already counted.
            self.total_j += gain_j - min(self._advance_j, max(0, gain_j - (drawn_j or 0)))
        self._advance_j, self.from_power = 0, False
