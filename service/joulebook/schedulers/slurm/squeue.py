"""The jobs that have not finished, as `squeue` lists them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from joulebook.books.intake.jobs.limits import MAX_DAYS, NO_PROJECT
from joulebook.schedulers.slurm import commands, notation
from joulebook.support.errors import JoulebookError

SHAPE = ["UserName", "Account", "Partition", "QOS", "TimeLimit", "OverSubscribe", "tres-alloc", "cpus-per-tres"]
FIELDS = ["JobID", "SubmitTime", "ArrayTaskID", "admin_comment", *SHAPE]
HOLD = re.compile(r"joulebook:([0-9a-f]{1,64})\b")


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
        "groups": [_described(*shape) | {"jobs": tasks} for shape, tasks in alike.items()],
    }


def _described(
    user: str, account: str, partition: str, qos: str, limit: str, sharing: str, tres: str, cores_per_gpu: str
) -> dict[str, Any]:
    """An amount that cannot be read counts as not given, so that one odd job does not stop the sync."""
    held = dict(re.findall(r"([^,=]+)=(\d{1,12})(?=,|$)", tres))
    typed = sum(int(count) for kind, count in held.items() if kind.startswith("gres/gpu:"))
    gpus = int(held.get("gres/gpu", typed))
    each = re.search(r"gpu\b[^,]*[:=](\d{1,9})", cores_per_gpu)  # a pending job's CPUs leave out --cpus-per-gpu
    memory = re.search(r"(?:^|,)mem=(\d{1,15}(?:\.\d+)?)([KMGTP]?)(?=,|$)", tres)
    fields = {
        "user": commands.name(user),
        "project": commands.name(account) or NO_PROJECT,
        "partition": ",".join(dict.fromkeys(partition.split(","))),
        "qos": commands.name(qos),
        "nodes": max(int(held.get("node", 1)), 1),
        "cores": max(int(held.get("cpu", 1)), gpus * int(each[1]) if each else 1, 1),
        "gpus": gpus,
        "memory_gb": (memory and notation.gigabytes(float(memory[1]), memory[2])) or None,
        "time_limit_s": int(min(notation.seconds(limit) or 0, MAX_DAYS * 86_400)) or None,
        "exclusive": sharing == "NO",
    }
    return {field: value for field, value in fields.items() if value is not None}
