"""From readings to each job's energy, beside Prometheus; and the disk that the readings take.

    python benchmarks/settle.py [--nodes N] [--trials N]

Both sides are sent the same six hours of 1,000 nodes with 8 meters, in steps of 1 J and batches of 5 minutes. Each node
ran ten jobs. Prometheus is then asked for each job's energy. Joulebook is sent the jobs' records, and a worker
charges them. All processes count, from when they have started.
"""

import argparse
import asyncio
import json
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import requests
from common import (
    COMMAND,
    cpu_seconds,
    database_cpu_seconds,
    new_site,
    new_tokens,
    peer_serving,
    post,
    request,
    serving,
)
from ingest import KINDS, NODES, TRIALS, Batch, as_json, for_prometheus, median_ratio, push, workload
from sqlalchemy import Select, func, select

from joulebook.books.facts.queues.tables import stale_runs
from joulebook.books.facts.readings import blocks
from joulebook.books.facts.readings.tables import periods
from joulebook.books.ledger.tables import run_measures
from joulebook.core.accounting.units import J_PER_UWH
from joulebook.db.database import Database
from joulebook.support import clock

PERIOD_S, JOBS_A_NODE = blocks.PERIOD // 1000, 10
JOB_S = PERIOD_S // JOBS_A_NODE

SITE = '[site.north]\nzone="FR"\n[machine.m]\nsite="north"\ncluster="vega"\ncores=128\ncpu_tdp_w=560\ngpus=4\n'

Job = tuple[str, int]  # node and start


class Trial(NamedTuple):
    seconds: dict[str, float]  # of CPU, by step
    energy_j: float
    disk_bytes: int


class Steps:
    """Divides CPU time between steps that follow each other."""

    def __init__(self, cpu: Callable[[], float]) -> None:
        self.seconds: dict[str, float] = {}
        self.count(cpu)

    def count(self, cpu: Callable[[], float]) -> None:
        self._cpu, self._before = cpu, cpu()

    def done(self, step: str) -> None:
        self.seconds[step] = self._cpu() - self._before
        self._before += self.seconds[step]


def our_bytes(db: Database) -> int:
    """The disk space of the readings' table and its indexes, in whole pages."""
    with db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as conn:
        if db.sqlite:
            return conn.exec_driver_sql("SELECT SUM(pgsize) FROM dbstat WHERE name LIKE 'batches%'").scalar_one()
        conn.exec_driver_sql("VACUUM FULL batches")  # a live table uses the room of the deleted batches again
        return conn.exec_driver_sql("SELECT pg_total_relation_size('batches')").scalar_one()


def joulebook(batches: list[Batch], bodies: list[bytes], jobs: list[Job], nodes: int) -> Trial:
    whole_node = {"user": "ada", "project": "physics", "cores": 128, "exclusive": True}
    records = [
        {"job_id": k, "nodes": node, "start": clock.iso(1000 * t), "end": clock.iso(1000 * (t + JOB_S)), **whole_node}
        for k, (node, t) in enumerate(jobs)
    ]
    with new_site(SITE) as (db, _), serving() as (pid, port), ExitStack() as stack:
        secrets = new_tokens(db, {"slurm": "scheduler"} | {node: "node" for node, _, _ in batches[:nodes]})
        sent = [
            request("/v1/readings", f"Authorization: Bearer {secrets[node]}", body)
            for (node, _, _), body in zip(batches, bodies, strict=True)
        ]
        asyncio.run(post(port, "runs", secrets["slurm"], b'{"runs": []}'))  # the service has started by then
        steps = Steps(lambda: cpu_seconds(pid) + database_cpu_seconds(db))
        push(port, sent, nodes)
        steps.done("ingest")
        worker = stack.enter_context(paused_worker())
        steps.count(lambda: cpu_seconds(pid) + cpu_seconds(worker.pid) + database_cpu_seconds(db))
        asyncio.run(post(port, "runs", secrets["slurm"], json.dumps({"runs": records}).encode()))
        worker.send_signal(signal.SIGCONT)
        wait_until_none(db, select(stale_runs.c.segment))
        steps.done("energy")
        wait_until_none(db, select(periods.c.end).where(periods.c.loose))
        steps.done("compaction")
        with db.read() as conn:
            energy_j = float(conn.scalar(select(func.sum(run_measures.c.metered_uwh)))) * J_PER_UWH
        return Trial(steps.seconds, energy_j, our_bytes(db))


@contextmanager
def paused_worker() -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([*COMMAND, "worker", "--log-level=warning"], stdout=subprocess.PIPE, text=True) as worker:
        try:
            worker.stdout.readline()
            time.sleep(1.5)  # its first round comes after 2 s
            worker.send_signal(signal.SIGSTOP)
            yield worker
        finally:
            worker.kill()


def wait_until_none(db: Database, query: Select[int]) -> None:
    while True:
        with db.read() as conn:
            if conn.scalar(query.limit(1)) is None:
                return
        time.sleep(0.02)


def prometheus(sent: list[bytes], jobs: list[Job], nodes: int) -> Trial:
    with peer_serving() as (pid, port, data):
        steps = Steps(lambda: cpu_seconds(pid))
        push(port, sent, nodes)
        steps.done("ingest")
        energy_j = their_energy(port, jobs)
        steps.done("energy")
        requests.post(f"http://127.0.0.1:{port}/api/v1/admin/tsdb/snapshot", timeout=600).raise_for_status()
        steps.done("compaction")
        size = sum(file.stat().st_size for file in (data / "snapshots").rglob("*") if file.is_file())
        return Trial(steps.seconds, energy_j, size)


def their_energy(port: int, jobs: list[Job]) -> float:
    with requests.Session() as session:

        def increase(node: str, start: int) -> float:
            query = {"query": f'sum(increase(energy_joules_total{{node="{node}"}}[{JOB_S}s]))', "time": start + JOB_S}
            reply = session.get(f"http://127.0.0.1:{port}/api/v1/query", params=query, timeout=60)
            return float(reply.json()["data"]["result"][0]["value"][1])

        return sum(increase(*job) for job in jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--trials", type=int, default=TRIALS)
    args = parser.parse_args()
    end = (int(time.time() - 3600) // PERIOD_S) * PERIOD_S
    batches = list(workload(30, PERIOD_S // 300, args.nodes, end, digits=0))
    jobs = [(node, t[0] + k * JOB_S) for node, t, _ in batches[: args.nodes] for k in range(JOBS_A_NODE)]
    bodies, sent = list(map(as_json, batches)), list(map(for_prometheus, batches))
    ours, theirs = [], []
    for _ in range(args.trials):
        ours.append(joulebook(batches, bodies, jobs, args.nodes))
        theirs.append(prometheus(sent, jobs, args.nodes))
    readings = len(batches) * 30 * len(KINDS)
    print(f"{readings:,} readings and {len(jobs):,} jobs, in CPU-s:")
    for steps in (["ingest"], ["energy"], ["compaction"], ["ingest", "energy"], ["ingest", "energy", "compaction"]):
        our_s, their_s = ([sum(trial.seconds[step] for step in steps) for trial in side] for side in (ours, theirs))
        print(
            f"  {' + '.join(steps):28} {statistics.median(our_s):6.2f}; prometheus {statistics.median(their_s):6.2f}; "
            f"median ratio {median_ratio(their_s, our_s):.2f}"
        )
    print(f"The totals of energy differ by {abs(ours[0].energy_j / theirs[0].energy_j - 1):.4%}")
    our_size, their_size = ours[0].disk_bytes / readings, theirs[0].disk_bytes / readings
    print(f"Disk for a reading: {our_size:.2f} bytes; prometheus {their_size:.2f}; ratio {our_size / their_size:.2f}")


if __name__ == "__main__":
    main()
