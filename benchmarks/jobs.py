"""A year's sacct log imported, priced and posted; then each command on the result, as whole processes.

python benchmarks/jobs.py [JOBS]
"""

import os
import random
import resource
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from common import COMMAND, new_site, serving

START, YEAR = 1767225600, 365 * 86400
HEADER = (
    "JobID|JobIDRaw|User|Account|Partition|QOS|State|Submit|Start|End|Elapsed|NNodes|AllocTRES|NodeList|"
    "TotalCPU|ConsumedEnergyRaw\n"
)


def stamp(t: int) -> str:
    return datetime.fromtimestamp(t, UTC).isoformat()[:19]


def write_log(path: Path, count: int) -> None:
    """500 users in 100 projects; a fifth of the jobs are array tasks, and a tenth have several nodes."""
    rng = random.Random(1)
    with path.open("w") as log:
        log.write(HEADER)
        for job in range(count):
            start, seconds = START + YEAR * job // count, int(rng.lognormvariate(6.5, 1.8)) % 80000 + 1
            while any(stamp(t)[5:13] in ("03-29T02", "10-25T02") for t in (start - 60, start, start + seconds)):
                start += 3600  # the hours in which Paris changes its clocks
            user, first = int(rng.paretovariate(0.7)) % 500, rng.randrange(960)
            nodes = rng.randint(2, 32) if rng.random() < 0.1 else 1
            names = f"n[{first:04}-{first + nodes - 1:04}]" if nodes > 1 else f"n{first:04}"
            cores = 128 * nodes if nodes > 1 else rng.choice([1, 4, 16, 128])
            tres = f"billing={cores},cpu={cores},{'gres/gpu=1,' * (first >= 800)}mem={2 * cores}G,node={nodes}"
            label = f"{job - job % 50}_{job % 50}" if job % 250 < 50 else job
            clock = stamp(seconds)[11:]
            log.write(
                f"{label}|{job}|u{user}|p{user % 100}|main|normal|COMPLETED|{stamp(start - 60)}|{stamp(start)}|"
                f"{stamp(start + seconds)}|{clock}|{nodes}|{tres}|{names}|{clock}|{400 * nodes * seconds}\n"
            )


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
    # A child starts with its parent's peak, so a smaller one cannot be told.
    own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    memory = f"{usage.ru_maxrss / 1024:6.0f} MB" if own else ""
    print(f"{label or ' '.join(map(str, args)):<44}{seconds:8.2f} s {memory}", flush=True)
    return seconds


def main(count: int = 1_000_000) -> None:
    with new_site() as (_, directory):
        log, grid = directory / "sacct.txt", directory / "grid.csv"
        write_log(log, count)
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
            ["jobs", "--user=u499"],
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
    main(*map(int, sys.argv[1:]))
