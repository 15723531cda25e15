"""A whole centre at once, in real time, against one service with its worker.

    python benchmarks/soak.py [--minutes 10] [--chores] [--against /another/release/bin/joulebook]

`centre.py` describes the load. Each push is on a new connection. Each job is admitted to an enforced project, and the
records are imported every 30 s, as `joulebook sync` does. The past runs, and the readings of the hour before, are
stored first. With --against, the other release stores them, and then each release runs the soak on its own copy.
"""

import argparse
import asyncio
import copy
import gc
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from centre import Job, Node, log_of, pushes, store_past
from common import OURS, Release, cpu_by_process, database_cpu_seconds, new_tokens, peak_memory_mb, post, request
from sqlalchemy import func, select

from joulebook.books.facts.queues.tables import stale_hours
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import is_for_run
from joulebook.books.ledger.tables import entries
from joulebook.db.database import Database
from joulebook.support import clock

SYNC_S = 30
CATCH_UP_CONNECTIONS = 128
Secrets = dict[str, str]


async def catch_up(port: int, nodes: list[Node], secrets: Secrets) -> None:
    """Send what the nodes have until now, and import the jobs that have ended, which charges them."""
    waiting, ended = pushes(nodes, time.time()), list[Job]()

    async def send_some() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _, node, body, jobs in waiting:
            ended.extend(jobs)
            writer.write(request("/v1/readings", f"Authorization: Bearer {secrets[node.name]}", body))
            if not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204"):
                raise RuntimeError(head)
        writer.close()

    await asyncio.gather(*(send_some() for _ in range(CATCH_UP_CONNECTIONS)))
    if ended:
        await post(port, "imports/jobs", secrets["slurm"], log_of(ended))


async def live(port: int, nodes: list[Node], secrets: Secrets, seconds: float) -> tuple[list[float], dict[str, float]]:
    """How long each admission took, and when each job's last fact was sent."""
    admissions, last_fact, ended = [], {}, list[Job]()

    async def admit(job: Job) -> None:
        await asyncio.sleep(random.random())
        admissions.append(await post(port, "admissions", secrets["slurm"], job.submission()))

    async def push(node: Node, body: bytes, jobs: list[Job]) -> None:
        await post(port, "readings", secrets[node.name], body)
        ended.extend(jobs)

    async def sync() -> None:
        for _ in range(int(seconds // SYNC_S)):
            await asyncio.sleep(SYNC_S - (time.time() - began) % SYNC_S)
            jobs, ended[:] = ended[:], []
            last_fact.update((str(job.id), time.time()) for job in jobs)
            await post(port, "imports/jobs", secrets["slurm"], log_of(jobs))

    began = time.time()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(sync())
        for due, node, body, jobs in pushes(nodes, began + seconds):
            await asyncio.sleep(max(due - time.time(), 0))
            tasks.create_task(push(node, body, jobs))
            for job in jobs if due > began else ():
                tasks.create_task(admit(job))
    return admissions, last_fact


def soak(release: Release, base: Path, nodes: list[Node], secrets: Secrets, args: argparse.Namespace) -> float:
    """Run the soak on a copy of the base, print its figures, and return the cores that it used."""
    random.seed(2)
    with release.copy_of(base) as db:
        with release.serving(db, worker=False) as (_, port):
            for _ in range(3):  # each has less to catch up on
                asyncio.run(catch_up(port, nodes, secrets))
        if args.chores:
            make_hours_due(db, nodes)
        with release.serving(db, worker=True) as (pid, port):
            gc.freeze()  # or the generator's own pauses would count as the service's
            began, before = time.time(), cpu_by_process(pid) + Counter(postgresql=database_cpu_seconds(db))
            admissions, last_fact = asyncio.run(live(port, nodes, secrets, args.minutes * 60))
            used = cpu_by_process(pid) + Counter(postgresql=database_cpu_seconds(db)) - before
            seconds, memory = time.time() - began, peak_memory_mb(pid)
        delays = charge_delays(db, last_fact) if release is OURS else []  # another release has other tables
    cores = used.total() / seconds
    print(f"Soak of {release}, {args.nodes:,} nodes for {args.minutes:g} min: {cores:.3f} cores, {memory:.0f} MB")
    print("  " + ", ".join(f"{name} {cpu_s / seconds:.3f}" for name, cpu_s in used.most_common()))
    if delays:
        print(f"  {len(delays):,} charges after their last fact: 50% {np.median(delays):.1f}, 100% {max(delays):.1f} s")
    spread = ", ".join(f"{p}% {np.percentile(admissions, p) * 1000:.1f} ms" for p in (50, 90, 95, 99, 100))
    print(f"  {len(admissions):,} admissions: {spread}", flush=True)
    return cores


def make_hours_due(db: Database, nodes: list[Node]) -> None:
    """Make the current hour of every node due for attribution."""
    hour = int(time.time() - 300) // 3600 * 3600 * 1000  # every node has pushed since it began
    rows = [{"cluster": "vega", "node": node.name, "hour": hour, "due": clock.now()} for node in nodes]
    with db.engine.begin() as conn:
        if db.sqlite:
            conn.exec_driver_sql("BEGIN")
        conn.execute(stale_hours.delete().where(stale_hours.c.hour == hour))
        conn.execute(stale_hours.insert(), rows)


def charge_delays(db: Database, last_fact: dict[str, float]) -> list[float]:
    latest = select(runs.c.job, func.max(entries.c.posted_at)).join(entries, is_for_run(runs.c.id))
    with db.read() as conn:
        posted = dict(conn.execute(latest.where(runs.c.end > clock.now() - 86_400_000).group_by(runs.c.job)).all())
    return [posted[job] / 1000 - sent for job, sent in last_fact.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--runs", type=int, default=1_000_000, help="how many past runs are stored")
    parser.add_argument("--keep", type=Path, help="a file in which to keep the past runs for next time")
    parser.add_argument("--history", type=float, default=60, help="the minutes of readings that are stored first")
    parser.add_argument("--chores", action="store_true", help="with an hour of every node due, as happens once an hour")
    parser.add_argument("--against", type=Release.at, help="the command of an earlier release, to compare with")
    args = parser.parse_args()
    random.seed(1)
    earliest = args.against or OURS
    with tempfile.TemporaryDirectory() as directory:
        store_past(earliest, base := Path(directory) / "base.db", args.runs, args.keep)
        nodes = [Node(f"n{k:05}", time.time() - 60 * args.history) for k in range(args.nodes)]
        db = Database(str(base))
        secrets = new_tokens(db, {node.name: "node" for node in nodes} | {"slurm": "scheduler"})
        with earliest.serving(db, worker=False) as (_, port):
            asyncio.run(catch_up(port, nodes, secrets))
        db.checkpoint()
        db.engine.dispose()
        cores = [soak(one, base, copy.deepcopy(nodes), secrets, args) for one in filter(None, (OURS, args.against))]
    if args.against:
        print(f"This release used {cores[0] / cores[1]:.2f} of the other's CPU.")


if __name__ == "__main__":
    main()
