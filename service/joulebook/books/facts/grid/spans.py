"""Sets of periods, each `[start, end)`."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from joulebook.core.accounting.units import ALWAYS, FOREVER, HOUR

Span = tuple[int, int]


def merge(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def gaps(within: Span, covered: Iterable[Span]) -> list[Span]:
    merged = merge([(ALWAYS, within[0]), *covered, (within[1], FOREVER)])
    return [(before[1], after[0]) for before, after in pairwise(merged)]


def windows(spans: Iterable[Span], longest: int) -> Iterator[Span]:
    """Cover the spans with as few periods of whole hours as possible, the newest first."""
    left = merge((start // HOUR * HOUR, -(-end // HOUR) * HOUR) for start, end in spans)
    while left:
        end = left[-1][1]
        while left and left[-1][1] > end - longest:
            first = left.pop()[0]
        if first < end - longest:
            left.append((first, end - longest))
        yield max(first, end - longest), end
