"""A year's sacct log imported, priced and posted; then each command on the result, as whole processes.

python benchmarks/jobs.py [JOBS] [FORMAT ...]

With formats (sacct, sacct.gz, slurm-json, pbs, swf), only the import is timed, once for each.
"""

import gzip
import json
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from common import COMMAND, SITE, new_site, serving

from joulebook.books.access.caller import operator
from joulebook.books.intake.site.apply import ApplyRequest, apply

START, YEAR = 1767225600, 365 * 86400
HEADER = (
    "JobID|JobIDRaw|User|Account|Partition|QOS|State|Submit|Start|End|Elapsed|NNodes|AllocTRES|NodeList|"
    "TotalCPU|ConsumedEnergyRaw\n"
)


def stamp(t: int) -> str:
    return datetime.fromtimestamp(t, UTC).isoformat()[:19]


@dataclass
class Job:
    id: int
    user: int
    start: int
    seconds: int
    first: int
    nodes: int
    cores: int

    def __post_init__(self) -> None:
        self.end, self.joules = self.start + self.seconds, 400 * self.nodes * self.seconds
        self.gpus, self.clock = int(self.first >= 800), stamp(self.seconds)[11:]
        self.array = self.id - self.id % 50 if self.id % 250 < 50 else None
        last = self.first + self.nodes - 1
        self.hostlist = f"n[{self.first:04}-{last:04}]" if self.nodes > 1 else f"n{self.first:04}"


def jobs(count: int) -> Iterator[Job]:
    """500 users in 100 projects; a fifth of the jobs are array tasks, and a tenth have several nodes."""
    rng = random.Random(1)
    for job in range(count):
        start, seconds = START + YEAR * job // count, int(rng.lognormvariate(6.5, 1.8)) % 80000 + 1
        while any(stamp(t)[5:13] in ("03-29T02", "10-25T02") for t in (start - 60, start, start + seconds)):
            start += 3600  # the hours in which Paris changes its clocks
        user, first = int(rng.paretovariate(0.7)) % 500, rng.randrange(960)
        nodes = rng.randint(2, 32) if rng.random() < 0.1 else 1
        yield Job(job, user, start, seconds, first, nodes, 128 * nodes if nodes > 1 else rng.choice([1, 4, 16, 128]))


def sacct(j: Job) -> str:
    tres = f"billing={j.cores},cpu={j.cores},{'gres/gpu=1,' * j.gpus}mem={2 * j.cores}G,node={j.nodes}"
    label = j.id if j.array is None else f"{j.array}_{j.id % 50}"
    return (
        f"{label}|{j.id}|u{j.user}|p{j.user % 100}|main|normal|COMPLETED|{stamp(j.start - 60)}|{stamp(j.start)}|"
        f"{stamp(j.end)}|{j.clock}|{j.nodes}|{tres}|{j.hostlist}|{j.clock}|{j.joules}\n"
    )


def slurm_json(j: Job) -> str:
    """Only the fields that we read, and two steps. Slurm's own are several times as long."""
    held = [("cpu", "", j.cores), ("mem", "", 2048 * j.cores), ("node", "", j.nodes), ("gres", "gpu", j.gpus)]
    used = {"statistics": {"energy": {"consumed": j.joules}}, "time": {"total": {"seconds": j.seconds}}}
    job = {"job_id": j.id, "user": f"u{j.user}", "account": f"p{j.user % 100}", "nodes": j.hostlist} | {
        "array": {"job_id": j.array, "task_id": {"set": True, "infinite": False, "number": j.id % 50}},
        "state": {"current": ["COMPLETED"]},
        "time": {"submission": j.start - 60, "start": j.start, "end": j.end, "elapsed": j.seconds},
        "tres": {"allocated": [{"type": kind, "name": name, "count": count} for kind, name, count in held]},
        "steps": [{"step": {"id": f"{j.id}.{name}"}} | used for name in ("batch", "extern")],
    }
    return "," * bool(j.id) + json.dumps(job)


def pbs(j: Job) -> str:
    names, each = [f"n{n:04}" for n in range(j.first, j.first + j.nodes)], j.cores // j.nodes
    queued = (
        f'{j.id}.server;user=u{j.user} group=g account="p{j.user % 100}" jobname=sim queue=main ctime={j.start - 60} '
        f"Resource_List.ncpus={j.cores} Resource_List.ngpus={j.gpus} Resource_List.mem={2 * j.cores}gb "
        f"Resource_List.place=scatter:{'excl' if each == 128 else 'shared'}"
    )
    started = (
        f"{queued} start={j.start} exec_host={'+'.join(f'{name}/0*{each}' for name in names)} "
        f"exec_vnode={'+'.join(f'({name}:ncpus={each})' for name in names)}"
    )
    ended = (
        f"{started} end={j.end} Exit_status=0 resources_used.cput={j.clock} resources_used.walltime={j.clock} "
        f"resources_used.joules={j.joules} run_count=1"
    )
    return "".join(
        f"01/01/2026 00:00:00;{kind};{text}\n" for kind, text in zip("QSE", [queued, started, ended], strict=True)
    )


def swf(j: Job) -> str:
    return f"{j.id} {j.start - START} 0 {j.seconds} {j.cores} -1 -1 -1 -1 -1 1 {j.user} {j.user % 100} -1 -1 1 -1 -1\n"


FORMATS = {
    "sacct": (HEADER, sacct, ""),
    "slurm-json": ('{"jobs": [', slurm_json, "]}"),
    "pbs": ("", pbs, ""),
    "swf": (f"; UnixStartTime: {START}\n", swf, ""),
}


def write_log(path: Path, count: int, name: str) -> None:
    opening, entry, closing = FORMATS[name.removesuffix(".gz")]
    with gzip.open(path, "wt", 1) if name.endswith(".gz") else path.open("w") as log:
        log.write(opening)
        log.writelines(map(entry, jobs(count)))
        log.write(closing)


def write_grid(path: Path) -> None:
    rows = (f"{stamp(t)}Z,{stamp(t + 3600)}Z,{30 + t // 3600 % 47}\n" for t in range(START, START + YEAR, 3600))
    path.write_text("start,end,g_per_kwh\n" + "".join(rows))


def timed(*args: object, label: str = "") -> float:
    began = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        raise SystemExit(f"{args} failed")
    # A child inherits its parent's peak memory, so a peak below ours cannot be measured.
    own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    memory = f"{usage.ru_maxrss / 1024:6.0f} MB" if own else ""
    print(f"{label or ' '.join(map(str, args)):<44}{seconds:8.2f} s {memory}", flush=True)
    return seconds


def compare(count: int, formats: list[str]) -> None:
    for name in formats:
        with new_site() as (db, directory):
            if name == "swf":  # it names no nodes
                apply(
                    db,
                    operator(),
                    ApplyRequest(toml=SITE.replace("[machine.cpu]", '[machine.cpu]\npartitions = ["1"]')),
                )
            write_log(log := directory / name, count, name)
            options = ["--energy-field=joules"] if name == "pbs" else []
            seconds = timed("import", "jobs", log, *options, label=f"{name}, {log.stat().st_size / 1e6:,.0f} MB")
            print(f"{count / seconds:,.0f} jobs a second")


def main(count: int = 1_000_000) -> None:
    with new_site() as (_, directory):
        log, grid = directory / "sacct.txt", directory / "grid.csv"
        write_log(log, count, "sacct")
        write_grid(grid)
        timed("import", "grid", grid, "--zone=FR", label="import grid")
        print(f"{count / timed('import', 'jobs', log, label='import jobs'):,.0f} jobs a second")
        timed("import", "jobs", log, label="import jobs, again")
        timed("grant", "p1", 1000, "EBA-kWh", "--from=2026-01-01")
        timed("verify")
        timed("jobs", "--json")
        reads = [
            ["report"],
            ["report", "--by=day"],
            ["jobs"],
            ["jobs", f"--user=u{max(job.user for job in jobs(count))}"],
            ["explain", 77],
            ["balance", "p1"],
        ]
        for command in reads:
            timed(*command)
        token = subprocess.check_output([*COMMAND, "token", "create", "--role=admin", "bench"], text=True)
        with serving() as (_, port):
            os.environ.update(JOULEBOOK_URL=f"http://127.0.0.1:{port}", JOULEBOOK_TOKEN=token)
            subprocess.run([*COMMAND, "settle"], check=True, stdout=subprocess.DEVNULL)  # waits for it to start
            for command in reads:
                timed(*command, label=f"remote: {' '.join(map(str, command))}")


if __name__ == "__main__":
    if formats := sys.argv[2:]:
        compare(int(sys.argv[1]), formats)
    else:
        main(*map(int, sys.argv[1:]))
