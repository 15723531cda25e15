"""Works out the `billing=` that Slurm gives a job, from its partition's TRESBillingWeights."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from joulebook.core.accounting.units import Floats

BillingRule = Literal["SUM", "MAX_TRES", "MAX_TRES_GRES"]
GPU = "gres/gpu"
MAX_WEIGHT = 1e6
_WEIGHT = re.compile(
    r"(?P<name>cpu|mem|node|energy|vmem|pages|billing|(?:gres|license|bb|fs|ic)/[^=\s]+)"
    r"=(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)(?P<suffix>[kmgtp]?)"
)
_FIRST = ["cpu", "mem", "energy", "node"]  # in Slurm's order


@lru_cache(maxsize=1024)
def weights(text: str) -> dict[str, float]:
    """Read `CPU=1,Mem=0.25G,GRES/gpu=2` into weights by name, in the order in which Slurm adds them.

    The weight of memory is for one MiB.
    """
    found = {}
    for item in filter(None, map(str.strip, text.lower().split(","))):
        if not (parts := _WEIGHT.fullmatch(item)):
            raise ValueError("expected weights such as CPU=1,Mem=0.25G,GRES/gpu=2")
        name, suffix = parts["name"], parts["suffix"]
        counted_in_mib = name == "mem" or name.startswith("bb/")
        power = "kmgtp".index(suffix) + 1 - 2 * counted_in_mib if suffix else 0
        found[name] = float(parts["number"]) / 1024.0**power
        if found[name] > MAX_WEIGHT:
            raise ValueError(f"expected weights of at most {MAX_WEIGHT:,.0f}")
    return {name: found[name] for name in _FIRST if name in found} | found


def billing(text: str, rule: BillingRule, held: Mapping[str, Any]) -> Floats:
    """Weigh what jobs hold. `held` has a number or an array for each of Slurm's names, with memory in MiB.

    Slurm adds binary fractions and then truncates, so 3 x 0.7 + 9 x 0.1 is 2. The same steps give the same result.
    """
    added = largest = np.zeros(np.shape(held["cpu"]))
    for name, weight in (weights(text) or {"cpu": 1}).items():
        cost = weight * held.get(name, 0)
        is_gres = name.startswith("gres/")
        if (rule != "SUM" and name in ("cpu", "mem", "node")) or (rule == "MAX_TRES" and is_gres):
            largest = np.maximum(largest, cost)
        else:
            added = added + cost
    whole: Floats = np.floor(added + largest)
    return whole


def gpus_by_type(text: str, gpus: Any, named: Mapping[str, int], installed: Mapping[str, Any]) -> dict[str, Any]:
    """Count a job's GPUs under Slurm's names. Those that it has not `named` by type are the dearest that it can get.

    `installed` counts its nodes' GPUs by type. If that is empty, they may be of any type that has a weight.
    """
    typed = {name.removeprefix(f"{GPU}:"): w for name, w in weights(text).items() if name.startswith(f"{GPU}:")}
    counts: dict[str, Any] = dict(named)
    left = np.maximum(gpus - sum(named.values()), 0)
    for kind in sorted(installed or typed, key=lambda kind: -typed.get(kind, 0)):
        free = np.maximum(installed.get(kind, math.inf) - counts.get(kind, 0), 0)
        counts[kind] = counts.get(kind, 0) + (taken := np.minimum(left, free))
        left = left - taken
    return {GPU: gpus} | {f"{GPU}:{kind}": count for kind, count in counts.items()}
