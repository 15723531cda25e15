"""What Slurm's configuration says about this node's GPUs. It is a sensor because the files may be on NFS, and hang."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ..hooks import slurm_facts
from ..settings import Settings
from .base import Gres, Problem, Rescan, Sample

# Where to look until a hook has named the file. The first is for configless nodes.
_USUAL_PLACES = ("run/slurm/conf", "etc/slurm", "etc/slurm-llnl", "usr/local/etc")
_MAX_INCLUDE_DEPTH = 8
_GRES = re.compile(r"(gpu|shard)(?::(?!\d+$)([^:]+))?(?::no_consume)?(?::(\d+))?")


def expand(hostlist: str) -> Iterator[str]:
    """The names in a list such as `n[01-03,7],login`."""
    for item in re.findall(r"(?:\[[^]]*]|[^,])+", hostlist):
        if not (match := re.fullmatch(r"(.*?)\[([\d,-]+)](.*)", item)):
            yield item
            continue
        before, spans, after = match.groups()
        for span in spans.split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                yield from expand(f"{before}{number:0{len(first)}}{after}")


def _lines(path: Path, depth: int = 0) -> Iterator[dict[str, str]]:
    """The settings on each line that can concern GPUs, with their keys in lower case."""
    for line in path.read_text(errors="replace").replace("\\\n", "").splitlines():
        if include := re.match(r"\s*include\s+([^\s#]+)", line, re.IGNORECASE):
            pattern = path.parent / include[1].replace("%c", "*")
            for included in sorted(pattern.parent.glob(pattern.name)) if depth < _MAX_INCLUDE_DEPTH else ():
                yield from _lines(included, depth + 1)
        elif re.match(r"[^#]*\b(nodename|name|autodetect)\s*=", line, re.IGNORECASE):
            words = (word.partition("=") for word in shlex.split(re.sub(r"\s*=\s*", "=", line), comments=True))
            yield {key.lower(): value for key, _, value in words}


def _counts(slurm_conf: Path, node: str) -> list[tuple[str, str, int]]:
    """The name, type and count of the GPUs and shards in the node's `Gres=`."""
    listed = ""
    for line in _lines(slurm_conf):
        if line.get("nodename", "").upper() == "DEFAULT":
            listed = line.get("gres", listed)
        elif node in expand(line.get("nodename", "")):
            matches = map(_GRES.fullmatch, line.get("gres", listed).lower().split(","))
            return [(match[1], match[2] or "", int(match[3] or 1)) for match in matches if match]
    return []


def _devices(line: dict[str, str]) -> list[frozenset[str]]:
    """For each GPU on a line of gres.conf, the names of its device files."""

    def names(key: str) -> list[str]:
        return [os.path.basename(os.path.realpath(path)) for path in expand(line.get(key, ""))]

    if "multiplefiles" in line:
        return [frozenset(names("multiplefiles"))]
    return [frozenset([name]) for name in names("file") + names("files")]


def read_gres(slurm_conf: Path, node: str, before_23_02: bool) -> Gres:
    lines = [line for line in _lines(slurm_conf.with_name("gres.conf")) if node in expand(line.get("nodename", node))]
    # A line for this node overrules one for all nodes.
    detectors = [line["autodetect"] for line in sorted(lines, key=lambda x: "nodename" in x) if "autodetect" in line]
    counts = _counts(slurm_conf, node) if slurm_conf.exists() else []
    gpu_counts = [(kind, count) for name, kind, count in counts if name == "gpu"]

    unused = [
        (line.get("type", "").lower(), device)
        for line in lines
        if line.get("name", "").lower() == "gpu"
        for device in _devices(line)
    ]
    devices = []
    # Slurm goes through the types in slurm.conf's order, and takes each type's files in gres.conf's order.
    for kind, count in gpu_counts or [("", len(unused))]:
        for entry in [entry for entry in unused if kind in ("", entry[0])][:count]:
            unused.remove(entry)
            devices.append(entry[1])

    shards = {}
    node_shards = sum(count for name, _, count in counts if name == "shard")
    for line in lines:
        if line.get("name", "").lower() == "shard" and line.get("count", "").isdecimal():
            shared = _devices(line)
            shards.update({device: int(line["count"]) / len(shared) for device in shared})
            node_shards = node_shards or int(line["count"])
    return Gres(detectors[-1].lower() if detectors else "off", devices, gpu_counts, shards, node_shards, before_23_02)


class SlurmGres:
    name = "slurm-gres"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._facts: dict[str, str] = {}
        self._sample = Sample()
        self._rescan = Rescan()

    def read(self, now: float) -> Sample:
        before, self._facts = self._facts, slurm_facts(self._settings.run_dir)
        if self._rescan.due(now) or self._facts != before:
            self._sample = self._scan()
        return self._sample

    def _scan(self) -> Sample:
        places = [self._settings.root / place / "slurm.conf" for place in _USUAL_PLACES]
        if named := self._facts.get("conf"):
            places = [Path(named)]
        node = self._facts.get("node") or self._settings.node
        for slurm_conf in places:
            try:
                if slurm_conf.with_name("gres.conf").exists():
                    return Sample(gres=read_gres(slurm_conf, node, self._facts.get("release") == "before-23.02"))
            except (OSError, ValueError) as error:
                remedy = "let the collector read slurm.conf and gres.conf, or give --gpu-order"
                return Sample(problems=[Problem(f"cannot read Slurm's configuration {slurm_conf}: {error}", remedy)])
        return Sample()
