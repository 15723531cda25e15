"""Slurm hostlists such as `gpu[01-16],login1`."""

import math
import re
import sys
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MAX_NODES = 100_000

# Narrower than ClusterShell's syntax, whose groups and set operators a log must not reach.
_PATTERN = r"(?:[\w.-]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\])+"
_HOSTLIST = re.compile(rf"{_PATTERN}(?:,{_PATTERN})*", re.ASCII)


def expand(hostlist: str) -> tuple[str, ...]:
    """The distinct node names, in the list's order. Raises ValueError for a bad or huge list."""
    if not hostlist:
        return ()
    if not _HOSTLIST.fullmatch(hostlist):
        raise ValueError(f"expected a hostlist such as n[01-04], got {hostlist[:80]!r}")
    names: dict[str, None] = {}
    for pattern in re.findall(_PATTERN, hostlist):
        names.update(dict.fromkeys(_expand(pattern) if "[" in pattern else (pattern,)))
        if len(names) > MAX_NODES:
            raise ValueError(f"a hostlist may name at most {MAX_NODES:,} nodes")
    return tuple(names)


@lru_cache(maxsize=2**15)
def _expand(pattern: str) -> tuple[str, ...]:
    # The library expands eagerly, so the size is checked first.
    size = math.prod(
        sum(abs(int(last or first) - int(first)) + 1 for first, last in re.findall(r"(\d+)-?(\d*)", ranges))
        for ranges in re.findall(r"\[(.*?)\]", pattern)
    )
    if size > MAX_NODES:
        raise ValueError(f"a hostlist may name at most {MAX_NODES:,} nodes")
    try:
        return tuple(map(sys.intern, NodeSet(pattern, resolver=RESOLVER_NOGROUP)))
    except NodeSetException as error:
        raise ValueError(f"expected a hostlist such as n[01-04], got {pattern[:80]!r}: {error}") from None
