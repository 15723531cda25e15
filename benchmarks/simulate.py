"""How long `joulebook simulate` takes, start-up included, on generated jobs.

    python benchmarks/simulate.py [--jobs 100000] [--load 0.85]

The paper's model runs on the built-in example, repeated to about 1.4 times as many jobs. The realistic model runs on a
log of jobs of 1 core to 64 nodes, which asks for `--load` of 800 CPU nodes and 200 GPU nodes.
"""

import argparse
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from common import COMMAND, SITE

START_S = 1735689600


def log(jobs: int, load: float) -> pl.DataFrame:
    random = np.random.default_rng(0)
    on_gpus = random.random(jobs) < 0.3
    gpus = random.choice([1, 2, 4, 16], jobs, p=[0.6, 0.15, 0.2, 0.05]) * on_gpus
    cores = random.choice([1, 8, 32, 128, 512, 8192], jobs, p=[0.25, 0.2, 0.15, 0.25, 0.13, 0.02])
    cores = np.where(on_gpus, gpus * 16, cores)
    seconds = random.lognormal(8, 1.5, jobs).clip(1, 48 * 3600).astype(int)
    span = max((cores * seconds)[~on_gpus].sum() / (800 * 128), (gpus * seconds).sum() / (200 * 4)) / load
    submit = START_S + np.sort(random.integers(0, span, jobs))
    columns = {"JobID": np.arange(jobs), "User": random.integers(0, 300, jobs), "Account": "p", "State": "COMPLETED"}
    columns |= {"Submit": submit, "Start": submit, "End": submit + seconds, "AllocCPUS": cores}
    tres = [f"cpu={c},gres/gpu={g}" for c, g in zip(cores, gpus, strict=True)]
    return pl.DataFrame(columns | {"AllocTRES": tres, "TimelimitRaw": seconds * random.integers(1, 5, jobs) // 60 + 1})


def timed(label: str, *args: object) -> None:
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([*COMMAND, "simulate", "--json", *map(str, args)], check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{label:40} {wall:6.2f} s, {sum(after[:2]) - sum(before[:2]):6.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--load", type=float, default=0.85)
    args = parser.parse_args()
    repeat = -(-round(args.jobs * 1.4238) // 3000)
    for policy, method in (("greedy", "eba"), ("mixed", "cba")):
        label = f"paper, {repeat * 3000:,} jobs, {policy}, {method}"
        timed(label, "--repeat", repeat, "--policy", policy, "--method", method)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        subprocess.run([*COMMAND, "simulate", "--write-example", name], check=True, stdout=subprocess.DEVNULL)
        (directory / "site.toml").write_text(SITE)
        log(args.jobs, args.load).write_csv(directory / "log.txt", separator="|")
        files = "--trace", directory / "log.txt", "--site", directory / "site.toml", "--grid", f"FR={name}/SUNNY.csv"
        for policy, order in (("usual", "fcfs"), ("usual", "ageing"), ("eft", "fcfs"), ("greenest", "fcfs")):
            timed(f"realistic, {args.jobs:,} jobs, {policy}, {order}", *files, "--policy", policy, "--order", order)


if __name__ == "__main__":
    main()
