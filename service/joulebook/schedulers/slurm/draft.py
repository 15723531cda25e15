"""Drafting a first site file from Slurm's nodes, with every guess marked."""

import json
import os
import re
from collections.abc import Iterator
from importlib.resources import files

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from joulebook.books.catalog import ratings
from joulebook.core.accounting.specs import Machine
from joulebook.schedulers.slurm.nodes import Hardware, Node

GUESS = "GUESS"
W_A_CORE = 5
DEFAULTS = {name: field.default for name, field in Machine.model_fields.items()}


def draft(nodes: list[Node], cluster: str | None, zone: str | None, timezone: str | None) -> str:
    name = cluster or "cluster"
    lines = [
        "# Drafted from Slurm's description of its nodes. Check each guess, and then run: joulebook apply",
        f"\n[site.{json.dumps(name)}]",
        *_site(zone, timezone),
    ]
    groups: dict[Hardware, list[Node]] = {}
    for node in nodes:
        groups.setdefault(node.hardware, []).append(node)
    taken: list[str] = []
    for hardware, alike in groups.items():
        elsewhere = {partition for node in nodes if node.hardware != hardware for partition in node.partitions}
        own = sorted({partition for node in alike for partition in node.partitions} - elsewhere)
        taken.append(label := _label(hardware, own))
        number = f"-{taken.count(label)}" if taken.count(label) > 1 else ""
        lines += [
            f"\n[machine.{json.dumps(label + number)}]",
            _line("site", name),
            _line("cluster", name, "" if cluster else f"{GUESS}: name it as Slurm's ClusterName does"),
            _line("nodes", str(NodeSet.fromlist([node.name for node in alike], resolver=RESOLVER_NOGROUP))),
            *([_line("partitions", own)] if own else []),
            *_host(hardware),
            *(_gpus(hardware) if hardware.gpus else ()),
            "# commissioned = YYYY-MM-DD  # without it, embodied carbon is written off as in the first year",
        ]
    return "\n".join([*lines, "\n[[tariff]]", _line("method", "eba"), ""])


def _line(key: str, value: object, comment: str = "") -> str:
    return f"{key} = {json.dumps(value)}" + ("  # " + re.sub(r"[^ -~]", "?", comment) if comment else "")


def _label(hardware: Hardware, partitions: list[str]) -> str:
    kinds = "-".join(kind or "gpu" for kind, _ in hardware.gpus)
    return re.sub(r"^\W+|[^\w.-]", "", partitions[0] if len(partitions) == 1 else kinds)[:100] or f"cpu{hardware.cpus}"


def _site(zone: str | None, timezone: str | None) -> Iterator[str]:
    system = os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
    local = timezone or os.environ.get("TZ", "").lstrip(":") or system
    rows = (line.split("\t") for line in files("tzdata.zoneinfo").joinpath("zone.tab").read_text().splitlines())
    countries = {row[2]: row[0] for row in rows if len(row) > 2 and not row[0].startswith("#")}
    local = local if timezone or local in countries else "UTC"
    yield _line("timezone", local, "" if timezone else f"{GUESS}: it must be the zone in which sacct prints times")
    if zone:
        yield _line("zone", zone)
    elif local in countries:
        yield _line("zone", countries[local], f"{GUESS}: the country of that time zone")
    else:
        yield _line("zone", "WORLD", f"{GUESS}: the world's mean intensity; give your grid zone, such as GB")
    yield _line("pue", 1.0, f"{GUESS}: this counts no cooling; ask your facility")


def _host(hardware: Hardware) -> Iterator[str]:
    yield _line("cores", hardware.cpus)
    yield _line("memory_gb", hardware.memory_gb)
    if cpu := hardware.cpu:
        tdp_w, why = hardware.sockets * cpu.tdp_w, f"{hardware.sockets} x {cpu.name}"
        doubt = cpu.doubt
        if hardware.sockets > 2:  # Slurm may count cores or NUMA nodes as sockets
            tdp_w, why, doubt = 2 * cpu.tdp_w, f"2 x {cpu.name}", f"though Slurm counts {hardware.sockets} sockets"
        why = f"{GUESS}: {why}, {doubt}" if doubt else why
    else:
        tdp_w = W_A_CORE * hardware.cores
        why = f"{GUESS}: no feature names a CPU that we know, so this is {W_A_CORE} W a core"
    yield _line("cpu_tdp_w", tdp_w, why)
    yield f"# idle_w = 0  # {GUESS}: taken as 30% of cpu_tdp_w until you measure an idle node, without its GPUs"
    yield _line(
        "embodied_kg", DEFAULTS["embodied_kg"], f"{GUESS}: the median of 48 servers' reports, none of them yours"
    )


def _gpus(hardware: Hardware) -> Iterator[str]:
    """Describe a node's GPUs. If it has several kinds, give their mean ratings."""
    parts = [(kind, count, ratings.gpu(kind)) for kind, count in hardware.gpus]
    cards = sum(count for _, count, _ in parts)
    yield _line("gpus", cards)
    for key, figure in ("gpu_tdp_w", "tdp_w"), ("gpu_embodied_kg", "embodied_kg"):
        total, sure, reasons = 0.0, len(parts) == 1, []
        for kind, count, part in parts:
            value = part and getattr(part, figure)
            total += count * (value or DEFAULTS[key])
            sure = sure and bool(part and value and not part.doubt)
            if part and value:
                reasons.append(part.name + f", {part.doubt}" * bool(part.doubt and figure == "tdp_w"))
            else:
                reasons.append(f"we have no figure for {kind or 'a GPU with no type'}, so this is a general default")
        mean = "the mean of: " * (len(parts) > 1)
        yield _line(key, round(total / cards), ("" if sure else f"{GUESS}: ") + mean + "; ".join(reasons))
    yield f"# gpu_idle_w = 0  # {GUESS}: taken as 15% of gpu_tdp_w until you read an idle card with nvidia-smi"
