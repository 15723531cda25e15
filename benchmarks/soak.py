"""A whole centre at once, in real time, against one service with its worker.

    python benchmarks/soak.py [--nodes 10000] [--minutes 10] [--chores]

Each node has 8 meters, read every 10 s, and four jobs at a time: 100 a day, so 10,000 nodes run a million. Like the
collector, it pushes every 5 minutes and when a job ends, on a new connection. Each job is admitted to an enforced
project, and the records are imported every 30 s, as `joulebook sync` does. The hour before is stored first.
"""

import argparse
import asyncio
import heapq
import json
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import count

import msgspec
import numpy as np
from common import cpu_seconds, database_cpu_seconds, new_site, peak_memory_mb, serving
from ingest import KINDS, node_tokens, request
from sqlalchemy import func, select

from joulebook.books.access import tokens
from joulebook.books.access.caller import operator
from joulebook.books.facts.queues.hours import queue_hours
from joulebook.books.facts.queues.tables import stale_hours
from joulebook.books.facts.readings.tables import hours
from joulebook.books.facts.runs.tables import runs
from joulebook.books.intake.readings import receive
from joulebook.books.ledger.entries import is_for_run
from joulebook.books.ledger.grants import GrantRequest, grant
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement.settle import settle_now
from joulebook.db.database import Database
from joulebook.schedulers.imports import JobsFile, import_jobs
from joulebook.support import clock

SITE = """
[site.north]
zone = "FR"
[machine.gpu]
site = "north"
cluster = "vega"
nodes = "n[00000-99999]"
cores = 128
cpu_tdp_w = 560
gpus = 4
"""
MEAN_JOB_S, PUSH_S, SYNC_S, HISTORY_S, PROJECTS, PEOPLE = 86_400 * 4 / 100, 300, 30, 3600, 200, 2000
rng, ids = np.random.default_rng(1), count(1)


@dataclass
class Job:
    id: int
    node: str
    start: int
    end: int

    @property
    def owner(self) -> tuple[str, str]:
        return f"u{self.id % PEOPLE}", f"p{self.id % PROJECTS}"


class Node:
    def __init__(self, name: str, now: float) -> None:
        self.name, self.read_until, self.push_at = name, now, now + random.uniform(1, PUSH_S)
        self.jobs = [self._new_job(int(now)) for _ in range(4)]

    def _new_job(self, start: int) -> Job:
        return Job(next(ids), self.name, start, start + 5 + int(random.expovariate(1 / MEAN_JOB_S)))

    @property
    def due(self) -> float:
        return min(self.push_at, *(job.end + 0.5 for job in self.jobs))

    def push(self) -> tuple[bytes, list[Job]]:
        """The batch that is due, and the jobs that end with it."""
        now = round(max(self.due, self.read_until + 0.01), 3)
        t = np.r_[np.arange(self.read_until, now - 0.002, 10), now].round(3)
        busy = (np.diff(t, prepend=t[0]) * rng.normal(1, 0.05, (12, len(t)))).cumsum(axis=1)
        energy, cpu_s = (busy[:8] * 200).round(3).tolist(), (busy[8:] * 25).round(3)
        jobs = [
            {"id": str(job.id), "start": job.start + 0.5, "cpus": 32, "gpus": [f"m{4 + k}"], "cpu_s": cpu_s[k].tolist()}
            | ({"end": now} if job.end < now - 0.4 else {})
            | {"memory_used_gb": [20] * len(t)}
            for k, job in enumerate(self.jobs)
        ]
        meters = [{"id": f"m{k}", "kind": kind, "energy_j": energy[k]} for k, kind in enumerate(KINDS)]
        whole = {"cpus": 128, "cpu_s": cpu_s.sum(axis=0).tolist(), "memory_used_gb": [90] * len(t)}
        body = msgspec.json.encode({"node": self.name, "t": t.tolist(), "meters": meters, "jobs": jobs, **whole})
        ended = [job for job in self.jobs if job.end < now - 0.4]
        self.jobs = [self._new_job(job.end) if job in ended else job for job in self.jobs]
        self.read_until, self.push_at = now, now + PUSH_S
        return body, ended


def pushes(nodes: list[Node], until: float) -> Iterator[tuple[float, Node, bytes, list[Job]]]:
    queue = sorted((node.due, k) for k, node in enumerate(nodes))
    while queue[0][0] < until:
        due, k = queue[0]
        yield due, nodes[k], *nodes[k].push()
        heapq.heapreplace(queue, (nodes[k].due, k))


def log_of(jobs: list[Job]) -> bytes:
    lines = (
        f"{job.id},{','.join(job.owner)},{job.node},32,1,{clock.iso(job.start * 1000)},{clock.iso(job.end * 1000)}\n"
        for job in jobs
    )
    return "".join(["job_id,user,project,nodes,cores,gpus,start,end\n", *lines]).encode()


def catch_up(db: Database, nodes: list[Node]) -> None:
    """Store and settle what the nodes have until now."""
    rows, ended = [], []
    for _, _, body, jobs in pushes(nodes, time.time()):
        rows.append((operator(), receive.prepare(operator(), "vega", body)))
        ended += jobs
    receive.save(db, rows)
    if ended:
        import_jobs(db, operator(), BytesIO(log_of(ended)), JobsFile())


async def live(
    port: int, nodes: list[Node], secrets: dict[str, str], seconds: float
) -> tuple[list[float], dict[str, float]]:
    """How long each admission took, and when each job's last fact was sent."""
    admissions, last_fact, ended = [], {}, list[Job]()

    async def post(path: str, sender: str, body: bytes) -> float:
        began = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        headers = f"Authorization: Bearer {secrets[sender]}\r\nContent-Type: application/json\r\nConnection: close"
        writer.write(request(f"/v1/{path}", headers, body))
        if not (reply := await reader.read()).startswith(b"HTTP/1.1 20"):
            raise RuntimeError(reply)
        writer.close()
        return time.perf_counter() - began

    async def admit(job: Job) -> None:
        await asyncio.sleep(random.random())
        asked = dict(zip(("user", "project"), job.owner, strict=True), cores=32, gpus=1, time_limit_s=14_400)
        admissions.append(await post("admissions", "slurm", json.dumps(asked).encode()))

    async def push(node: Node, body: bytes, jobs: list[Job]) -> None:
        await post("readings", node.name, body)
        ended.extend(jobs)

    async def sync() -> None:
        for _ in range(int(seconds // SYNC_S)):
            await asyncio.sleep(SYNC_S - (time.time() - began) % SYNC_S)
            jobs, ended[:] = ended[:], []
            last_fact.update((str(job.id), time.time()) for job in jobs)
            await post("imports/jobs", "slurm", log_of(jobs))

    began = time.time()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(sync())
        for due, node, body, jobs in pushes(nodes, began + seconds):
            await asyncio.sleep(max(due - time.time(), 0))
            tasks.create_task(push(node, body, jobs))
            for job in jobs if due > began else ():
                tasks.create_task(admit(job))
    return admissions, last_fact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--chores", action="store_true", help="with every node's hours due, as happens once an hour")
    args = parser.parse_args()
    random.seed(1)
    with new_site(SITE) as (db, _):
        nodes = [Node(f"n{k:05}", time.time() - HISTORY_S) for k in range(args.nodes)]
        secrets = node_tokens(db, (node.name for node in nodes))
        secrets["slurm"] = tokens.create(db, operator(), tokens.TokenRequest(name="slurm", role="scheduler"))["token"]
        for k in range(PROJECTS):
            grant(db, operator(), GrantRequest(project=f"p{k}", amount=10**6, unit="EBA-kWh", enforce=True))
        catch_up(db, nodes)
        settle_now(db, operator())
        for _ in range(2):
            catch_up(db, nodes)
        if args.chores:
            with db.write() as conn:
                queue_hours(conn, hours.c.cluster == "vega", at_once=False)
                conn.execute(stale_hours.update().values(due=clock.now()))
        with serving(worker=True) as (pid, port):
            began, before = time.time(), cpu_seconds(pid) + database_cpu_seconds(db)
            admissions, last_fact = asyncio.run(live(port, nodes, secrets, args.minutes * 60))
            cores = (cpu_seconds(pid) + database_cpu_seconds(db) - before) / (time.time() - began)
            memory = peak_memory_mb(pid)
        with db.read() as conn:
            latest = select(runs.c.job, func.max(entries.c.posted_at)).join(entries, is_for_run(runs.c.id))
            posted = dict(conn.execute(latest.group_by(runs.c.job)).all())
    delays = [posted[job] / 1000 - sent for job, sent in last_fact.items()]
    print(f"Soak, {args.nodes:,} nodes for {args.minutes:g} min: {cores:.2f} cores, {memory:.0f} MB at most")
    print(
        f"  {len(delays):,} charges after their last fact: median {np.median(delays):.1f} s, most {max(delays):.1f} s"
    )
    spread = ", ".join(f"{p}% {np.percentile(admissions, p) * 1000:.1f} ms" for p in (50, 90, 95, 99, 100))
    print(f"  {len(admissions):,} admissions: {spread}")


if __name__ == "__main__":
    main()
