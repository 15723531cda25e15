"""`joulebook sync slurm --once` over HTTP, with a long queue. Slurm's commands are scripts that print it."""

import argparse
import os
import resource
import subprocess
import time

from common import COMMAND, cpu_seconds, new_site, serving

from joulebook.books.access import tokens
from joulebook.books.access.caller import operator

# sed puts in the delimiter that was asked for.
SCRIPTS = {
    "scontrol": 'echo "ClusterName = vega"; echo "SlurmUser = me($(id -u))"',
    "sacct": "",
    "sacctmgr": '[ "$4" = accounts ] || for k in $(seq 0 99); do echo "p$k||u$k"; done',
    "squeue": 'sed "s/|/${5##*:}/g" "$(dirname "$0")/queue"',
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=1000, help="how many different requests they make")
    size = parser.parse_args()
    with new_site() as (db, directory), serving() as (server, port):
        for name, script in SCRIPTS.items():
            (directory / name).write_text(f"#!/bin/sh\n{script}\n")
            (directory / name).chmod(0o755)
        token = tokens.create(db, operator(), tokens.TokenRequest(name="sync", role="scheduler"))["token"]
        env = os.environ | {"JOULEBOOK_URL": f"http://127.0.0.1:{port}", "JOULEBOOK_TOKEN": token or ""}
        env["PATH"] = f"{directory}:{env['PATH']}"
        for label, jobs in ("no jobs", 0), ("all new", size.jobs), ("unchanged", size.jobs):
            with (directory / "queue").open("w") as queue:
                for job in range(jobs):
                    who, memory = job % size.shapes % 100, 1000 + job % size.shapes
                    shape = f"u{who}|p{who}|cpu|normal|1:00:00|cpu=8,mem={memory}M,node=1|N/A|OK|"
                    shape += "|N/A|N/A|N/A|N/A|*|8"
                    queue.write(f"{job + 1}|1767225600|N/A|joulebook:{job:020x}|{job + 1}|PENDING|Priority|{shape}|\n")
            began, served = time.monotonic(), cpu_seconds(server)
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run([*COMMAND, "sync", "slurm", "--once", "--state-dir", directory], env=env, check=True)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            print(
                f"{label}: {time.monotonic() - began:.1f} s; CPU {cpu_seconds(server) - served:.1f} s in the service, "
                f"{sum(after[:2]) - sum(before[:2]):.1f} s and {after.ru_maxrss / 1024:.0f} MB in the sync"
            )


if __name__ == "__main__":
    main()
