"""The jobs that have not finished, as `squeue` lists them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from joulebook.books.intake.jobs.limits import MAX_DAYS, NO_PROJECT
from joulebook.schedulers.slurm import commands, notation
from joulebook.support.errors import JoulebookError

SHAPE = ["UserName", "Account", "Partition", "QOS", "TimeLimit", "tres-alloc", "cpus-per-tres"]
# Before 26.05 squeue does not know Exclusive. It then complains on standard error, and leaves the field empty.
SHAPE += ["OverSubscribe", "Exclusive"]
SHAPE += ["tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task", "Sockets", "NumTasks"]
FIELDS = ["JobID", "SubmitTime", "ArrayTaskID", "admin_comment", *SHAPE]
HOLD = re.compile(r"joulebook:([0-9a-f]{1,64})\b")
# Such as gres:gpu, gres/gpu:2 or gres/gpu:a100=2. The separators differ between releases.
GPU_ITEM = re.compile(r"(?:gres[:/])?gpu(?::[^:=]+)??(?:[:=](\d{1,9}))?")


class Job(NamedTuple):
    submitted: int
    tasks: int
    holds: list[str]
    shape: tuple[str, ...]  # the fields of SHAPE


def read() -> dict[str, Job]:
    """Return the jobs by raw id.

    With no --states, squeue lists all but those that have finished and been cleaned up.
    """
    delimiter = commands.new_delimiter()
    wanted = ",".join(f"{field}:{delimiter}" for field in FIELDS)
    output = commands.run("squeue", "--all", "--local", "--noheader", "--noconvert", f"--Format={wanted}")
    shared = cache(lambda shape: shape)  # one copy for all the jobs that are alike
    jobs = {}
    for job, submitted, tasks, comment, *shape in commands.rows(output, delimiter, len(FIELDS)):
        if not submitted.isdecimal() or len(submitted) > 12:
            raise JoulebookError(f"expected a time in seconds from squeue, got {submitted!r:.80}")
        jobs[job] = Job(int(submitted), count_tasks(tasks), HOLD.findall(comment), shared(tuple(shape)))
    return jobs


def count_tasks(indices: str) -> int:
    """Count the tasks of an array such as `1-9:2,20%4`. Any other job has one."""
    spans = re.findall(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", indices.partition("%")[0])
    return sum((int(last or first) - int(first)) // int(step or 1) + 1 for first, last, step in spans) or 1


def request(jobs: Mapping[str, Job]) -> dict[str, Any]:
    """Describe the jobs as the `holds` and `groups` that the operation `queue` takes."""
    alike: dict[tuple[str, ...], dict[str, int]] = {}
    for raw_id, job in jobs.items():
        alike.setdefault(job.shape, {})[raw_id] = job.tasks
    return {
        "holds": sorted({hold for job in jobs.values() for hold in job.holds}),
        "groups": [
            _described(dict(zip(SHAPE, shape, strict=True))) | {"jobs": tasks} for shape, tasks in alike.items()
        ],
    }


def _described(job: Mapping[str, str]) -> dict[str, Any]:
    """An amount that cannot be read counts as not given, so that one odd job does not stop the sync."""
    held = {kind: int(count) for kind, count in re.findall(r"([^,=]+)=(\d{1,12})(?=,|$)", job["tres-alloc"])}
    nodes = max(held.get("node", 1), 1)
    typed = sum(count for kind, count in held.items() if kind.startswith("gres/gpu:"))
    # The job's TRES lists GPUs only if AccountingStorageTRES does, which is not Slurm's default.
    gpus = held.get("gres/gpu") or max(typed, _gpus_asked_for(job, nodes))
    cores_for_gpus = gpus * _gpu_count(job["cpus-per-tres"])  # 22.05 leaves these out of a pending job's CPUs
    memory = re.search(r"(?:^|,)mem=(\d{1,15}(?:\.\d+)?)([KMGTP]?)(?=,|$)", job["tres-alloc"])
    fields = {
        "user": commands.name(job["UserName"]),
        "project": commands.name(job["Account"]) or NO_PROJECT,
        "partition": ",".join(dict.fromkeys(job["Partition"].split(","))),
        "qos": commands.name(job["QOS"]),
        "nodes": nodes,
        "cores": max(held.get("cpu", 1), cores_for_gpus, 1),
        "gpus": gpus,
        "memory_gb": (memory and notation.gigabytes(float(memory[1]), memory[2])) or None,
        "time_limit_s": int(min(notation.seconds(job["TimeLimit"]) or 0, MAX_DAYS * 86_400)) or None,
        "exclusive": _takes_whole_nodes(job),
    }
    return {field: value for field, value in fields.items() if value is not None}


def _gpus_asked_for(job: Mapping[str, str], nodes: int) -> int:
    """The largest total that any of the job's options for GPUs comes to."""
    sockets, tasks = (int(text) if re.fullmatch(r"\d{1,9}", text) else 1 for text in (job["Sockets"], job["NumTasks"]))
    times = {"tres-per-job": 1, "tres-per-node": nodes, "tres-per-socket": nodes * sockets, "tres-per-task": tasks}
    return max(_gpu_count(job[field]) * count for field, count in times.items())


def _gpu_count(resources: str) -> int:
    """Add up the counts of the GPUs in a list such as `cpu=2,gres/gpu:a100=2`."""
    return sum(int(found[1] or 1) for item in resources.split(",") if (found := GPU_ITEM.fullmatch(item)))


def _takes_whole_nodes(job: Mapping[str, str]) -> bool:
    if job["Exclusive"]:  # from 26.05, OverSubscribe is NO for ordinary jobs too
        return job["Exclusive"] in ("NODE", "TOPO")
    return job["OverSubscribe"] == "NO"
