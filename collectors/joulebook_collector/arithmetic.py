"""How counters and powers become energy. The service uses these rules too, for what it reads from Prometheus.

They use only operators, so they take single numbers here and whole arrays there.
"""

from __future__ import annotations

from typing import Any

MAX_SOCKET_W = 1000  # more than any one socket or its memory draws
MAX_POWER_SPAN_S = 120  # two power readings further apart say too little about the time between


def counter_gain(change: Any, turn: Any = 0, most: Any = 0) -> tuple[Any, Any]:
    """Return what a counter gained between two readings, and whether that is known.

    The counter wraps at `turn`, or never if that is 0. It can have gained at most `most` in the time.
    """
    gain = change + turn * (change < 0)
    rose_or_wrapped = (change >= 0) | ((gain >= 0) & (gain <= most))  # otherwise it was reset
    no_unseen_turn = (turn <= 0) | (turn > most)
    return gain, rose_or_wrapped & no_unseen_turn


def most_drawn_j(span_s: Any, most_w: float = MAX_SOCKET_W) -> Any:
    """The extra second is for counters that move in ticks."""
    return most_w * (span_s + 1)


def drawn_j(before_w: Any, after_w: Any, span_s: Any) -> Any:
    return (before_w + after_w) / 2 * span_s
