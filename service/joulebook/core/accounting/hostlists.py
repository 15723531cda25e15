"""Slurm hostlists such as `gpu[01-16],login1`."""

import math
import re
import sys
import threading
from functools import lru_cache
from itertools import chain

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MAX_NODES = 100_000

# Narrower than ClusterShell's syntax, so that text from a log cannot use its groups and set operators.
_PATTERN = r"(?:[\w.-]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\])+"
_HOSTLIST = re.compile(rf"{_PATTERN}(?:,{_PATTERN})*", re.ASCII)
_BRACKETS = re.compile(r"\[(.*?)\]")
_RANGE = re.compile(r"(\d+)-?(\d*)")


def expand(hostlist: str) -> tuple[str, ...]:
    """The distinct node names, in the list's order. Raises ValueError for a bad or huge list."""
    if not hostlist:
        return ()
    if not _HOSTLIST.fullmatch(hostlist):
        raise ValueError(f"expected a hostlist such as n[01-04], got {hostlist[:80]!r}")
    patterns = dict.fromkeys(re.findall(_PATTERN, hostlist))
    sizes = list(map(_size, patterns))
    if sum(sizes) > MAX_NODES:  # checked first, as the library expands eagerly
        raise ValueError(f"a hostlist may name at most {MAX_NODES:,} nodes")
    parts = ((_expand_small if size <= 128 else _expand_large)(p) for p, size in zip(patterns, sizes, strict=True))
    return tuple(dict.fromkeys(chain.from_iterable(parts)))


def fold(nodes: list[str]) -> str:
    """Write node names as a hostlist."""
    return str(NodeSet.fromlist(nodes, resolver=RESOLVER_NOGROUP))


def _size(pattern: str) -> int:
    return math.prod(
        sum(abs(int(last or first) - int(first)) + 1 for first, last in _RANGE.findall(ranges))
        for ranges in _BRACKETS.findall(pattern)
    )


def _names(pattern: str) -> tuple[str, ...]:
    if "[" not in pattern:
        return (pattern,)
    try:
        return tuple(map(sys.intern, NodeSet(pattern, resolver=RESOLVER_NOGROUP)))
    except (NodeSetException, AssertionError) as error:  # ClusterShell asserts on n[1-2]000000000
        raise ValueError(f"expected a hostlist such as n[01-04], got {pattern[:80]!r}: {error!s:.200}") from None


_expand_small = lru_cache(maxsize=2**15)(_names)
_cached_large = lru_cache(maxsize=16)(_names)
_one_at_a_time = threading.Lock()


def _expand_large(pattern: str) -> tuple[str, ...]:
    """A large machine takes up to a second to expand. Requests take turns, so that only the first does the work."""
    with _one_at_a_time:
        return _cached_large(pattern)
