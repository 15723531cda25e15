"""A cluster's hardware, as `scontrol show node` tells it."""

import math
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass

from joulebook.books.catalog import ratings
from joulebook.core.accounting.gpu_parts import card_share
from joulebook.support.errors import Invalid, JoulebookError


@dataclass(frozen=True)
class Hardware:
    """Nodes with the same hardware become one machine."""

    cpus: int  # as the scheduler counts them
    sockets: int
    cores: int  # physical
    memory_gb: int
    cpu: ratings.Part | None
    gpus: tuple[tuple[str, int], ...]  # GRES type, whole cards


@dataclass(frozen=True)
class Node:
    name: str
    partitions: frozenset[str]
    hardware: Hardware


def scontrol(*what: str) -> str:
    command = ["scontrol", "--all", "show", *what]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    except FileNotFoundError:
        raise JoulebookError("scontrol is not here; save its `show node` elsewhere, and give it with --nodes") from None
    except subprocess.SubprocessError as error:
        raise JoulebookError(f"{' '.join(command)} failed: {getattr(error, 'stderr', None) or error}") from None


def cluster_name() -> str | None:
    found = re.search(r"^ClusterName\s*=\s*(\S+)", scontrol("config"), re.MULTILINE)
    return found and found[1]


def parse(text: str) -> list[Node]:
    nodes = [_node(block) for block in re.split(r"^[ \t]*(?=NodeName=)", text, flags=re.MULTILINE)[1:]]
    if not nodes:
        raise Invalid("expected the output of `scontrol show node`, and found no NodeName=")
    return nodes


def _node(block: str) -> Node:
    # Free text such as Reason comes after the fields that we read, so the first of a name counts.
    fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", block)))

    def number(*keys: str) -> int:
        value = next((fields[key] for key in keys if key in fields), "")
        if not re.fullmatch(r"[1-9][0-9]{0,9}", value):
            raise Invalid(f"node {fields['NodeName']}: {keys[-1]}: expected a number above 0, got {value!r}")
        return int(value)

    def listed(key: str) -> list[str]:
        # A GRES may end in the sockets that it is near: gpu:a100:4(S:0,1).
        return [item for item in re.sub(r"\(.*?\)", "", fields.get(key, "")).split(",") if item]

    sockets = number("Sockets")
    cpu = ratings.cpu(listed("AvailableFeatures"))
    memory_gb = max(round(number("RealMemory") / 1024), 1)
    hardware = Hardware(
        number("CPUEfctv", "CPUTot"),
        sockets,
        sockets * number("CoresPerSocket"),
        memory_gb,
        cpu,
        _cards(listed("Gres")),
    )
    return Node(fields["NodeName"], frozenset(listed("Partitions")), hardware)


def _cards(gres: list[str]) -> tuple[tuple[str, int], ...]:
    """Count the whole cards of each type. MIG slices are added up to the cards that they were cut from."""
    cards: dict[str, float] = defaultdict(float)
    for item in gres:
        if match := re.fullmatch(r"gpu(?::([^:]*[^:\d][^:]*))?(?::no_consume)?(?::([0-9]{1,4}))?", item):
            kind = match[1] or ""
            cards[re.sub(r"_?\dg\.\d+gb.*", "", kind)] += int(match[2] or 1) * card_share(kind)
    return tuple((kind, math.ceil(count - 1e-9)) for kind, count in sorted(cards.items()) if count)
