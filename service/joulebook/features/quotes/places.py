"""Where a job could run, and how to send it there."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from joulebook.core.accounting.allocation import nodes_needed
from joulebook.core.accounting.catalog import Setup, Version
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.specs import Machine
from joulebook.features.quotes.job import MAX_NODES, Job

DEFAULT_LIMIT_S = 86_400


@dataclass(frozen=True)
class Place:
    machine: Version[Machine]
    nodes: int
    cores: int  # cores and GPUs are as the scheduler will log them, so an exclusive job has all of them
    gpus: int
    memory_gb: float  # NaN if the job does not say
    limit_s: float
    partitions: tuple[str, ...]  # those in which the job may run on this machine; the first is the one to ask for
    asked: bool  # the job could run here as it was submitted
    fits: bool
    flags: str  # for sbatch, to send it here


def places(setup: Setup, cluster: str, job: Job) -> list[Place]:
    """The cluster's machines that fit the job.

    If none that the job asked for fits, those are included too, since the scheduler may know better.
    """
    known = [v for v in setup.machines.values() if v.spec.cluster == cluster]
    machines = [v for v in known if not v.retired] or known
    wanted = set(job.partitions)
    named = [v for v in machines if wanted & set(v.spec.partitions)]
    if wanted - {name for v in machines for name in v.spec.partitions}:
        named += [v for v in machines if not v.spec.partitions]
    named = named or machines
    fitting = [v for v in machines if not misfit(v.spec, job)]
    asked = [v for v in named if v in fitting] or named
    return [place_on(v, machines, job, v in asked, v in fitting) for v in machines if v in asked or v in fitting]


def everywhere(setup: Setup, clusters: list[str], job: Job) -> Iterator[Place]:
    """The machines of several clusters that fit. A partition counts only on the clusters that have it."""
    having = {v.spec.cluster for v in setup.machines.values() if set(job.partitions) & set(v.spec.partitions)}
    for cluster in clusters:
        meant = cluster in having or not having & set(clusters)
        for place in places(setup, cluster, job if meant else job.model_copy(update={"partition": ""})):
            flags = f"--clusters={cluster} {place.flags}".strip() if len(clusters) > 1 else place.flags
            if place.fits:
                yield replace(place, asked=place.asked and meant, flags=flags)


def misfit(machine: Machine, job: Job) -> str | None:
    """Why the machine cannot take the job."""
    needed = _nodes_needed(machine, job)
    if job.gpus and not machine.gpus:
        return "it has no GPUs"
    if machine.gpu_jobs_only and not job.gpus:
        return "it is kept for jobs with GPUs"
    for what, need, has in (
        ("cores", job.cores_per_task, machine.cores),
        ("GPUs", job.gpus_per_node, machine.gpus),
        ("GB of memory", job.memory_gb_per_node, machine.memory_gb or math.inf),
    ):
        if need > has:
            return f"the job needs {need:g} {what} on one node, and its nodes have {has:g}"
    if job.nodes and needed > job.nodes:
        return f"the job would need {needed:,} of its nodes, and asks for {job.nodes:,}"
    if needed > (size := _size(machine.nodes)):
        return f"the job would need {needed:,} nodes, and it has {size:,}"
    if (job.time_limit_s or 0) > (machine.max_time_limit_s or math.inf):
        return "the time limit is above its longest"
    return None


@lru_cache(maxsize=1024)
def _size(hostlist: str) -> int:
    return len(expand(hostlist)) or MAX_NODES


def _nodes_needed(machine: Machine, job: Job) -> int:
    # A task cannot span nodes, so only the cores that whole tasks can fill count.
    cores = machine.cores // job.cores_per_task * job.cores_per_task or machine.cores
    needed = nodes_needed((job.cores, job.gpus, job.memory_gb or 0), (cores, machine.gpus, machine.memory_gb or 0))
    return max(job.nodes or job.min_nodes, int(needed))


def place_on(version: Version[Machine], cluster: list[Version[Machine]], job: Job, asked: bool, fits: bool) -> Place:
    machine = version.spec
    theirs = [name for name in job.partitions if name in machine.partitions]
    partitions = tuple(theirs or (asked and job.partitions) or machine.partitions or [""])
    flags = {"partition": partitions[0], "constraint": machine.constraint}
    if not machine.constraint:
        rivals = [v.spec for v in cluster if v is not version]
        # A partition that no machine lists may have the nodes of any.
        if any(partitions[0] in m.partitions for m in (machine, *rivals)):
            rivals = [m for m in rivals if partitions[0] in m.partitions or not m.partitions]
        flags["exclude"] = ",".join(m.nodes for m in rivals if m.nodes)
    nodes = min(_nodes_needed(machine, job), MAX_NODES)
    node_memory = (job.all_memory and machine.memory_gb) or job.memory_gb_per_node
    return Place(
        version,
        nodes,
        max(job.cores, nodes * (machine.cores if job.exclusive else 1)),
        max(job.gpus, nodes * (machine.gpus if job.exclusive else job.gpus_per_node)),
        max(job.memory_gb or 0, nodes * node_memory) or math.nan,
        job.time_limit_s or machine.default_time_limit_s or machine.max_time_limit_s or DEFAULT_LIMIT_S,
        partitions,
        asked,
        fits,
        " ".join(f"--{name}={shlex.quote(value)}" for name, value in flags.items() if value),
    )
