"""Several workers on one backlog: how much work they do, and how long they wait for each other.

    BENCH_DB=postgresql://... python benchmarks/workers.py [--nodes 1000] [--workers 1 2 4]

The backlog is an hour of the soak's centre. Without BENCH_DB it is in SQLite, where workers take turns.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from unittest import mock

from centre import MEAN_JOB_S, PROJECTS, PUSH_S, SITE, Node, log_of, pushes
from common import OURS, database_cpu_seconds
from sqlalchemy import Connection, func, select

from joulebook.books.access.caller import operator
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.queues.tables import stale_hours, stale_runs
from joulebook.books.facts.readings.tables import FRESH, batches
from joulebook.books.intake.readings import receive
from joulebook.books.intake.site.apply import ApplyRequest, apply
from joulebook.books.ledger.grants import GrantRequest, grant
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement.settle import keep_up
from joulebook.db.chores import Chore
from joulebook.db.database import Database
from joulebook.schedulers.imports import JobsFile, import_jobs

LARGE_SITE = 100_000
_ENDS, _NODE_HOURS = LARGE_SITE * 4 / MEAN_JOB_S, LARGE_SITE / 3600
# What such a site brings each second. A job's end brings a batch, and has up to two of its node's hours attributed.
ARRIVING = {"batches": LARGE_SITE / PUSH_S + _ENDS, "hours": _NODE_HOURS + 2 * _ENDS, "runs": _ENDS}


class Measured(Database):
    """Counts, by chore, the rows that are planned, the CPU time, and the time spent waiting for the lock and in it."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.figures, self._chore = Counter[tuple[str, str]](), ""

    def work_on(self, chore: Chore, to_the_end: bool = False) -> bool:
        def counted(conn: Connection, rows: Any) -> Any:
            self.figures["planned", chore.name] += len(rows)
            return chore.plan(conn, rows)

        self._chore, began = chore.name, time.process_time()
        more = super().work_on(chore._replace(plan=counted), to_the_end)
        self.figures["cpu", chore.name] += time.process_time() - began
        return more

    @contextmanager
    def _locked(self, clusters: Collection[str] = ()) -> Iterator[Connection]:
        asked = time.perf_counter()
        with super()._locked(clusters) as conn:
            given = time.perf_counter()
            yield conn
        self.figures["waited", self._chore] += given - asked
        self.figures["held", self._chore] += time.perf_counter() - given
        self.figures["writes", self._chore] += 1


def backlog(db: Database) -> dict[str, int]:
    due = stale_hours.c.due <= 1000 * time.time()
    waiting = {
        "batches": select(batches.c.id).where(FRESH),
        "hours": select(stale_hours).where(due),
        "runs": select(stale_runs),
    }
    with db.read() as conn:
        return {name: conn.scalar(select(func.count()).select_from(rows.subquery())) for name, rows in waiting.items()}


def store_backlog(file: Path, nodes: int) -> None:
    """An hour's readings and records, and then five more minutes' batches, which have not even been queued."""
    db, caller, start = Database(str(file)), operator(), (time.time() // 3600 - 1) * 3600
    db.migrate()
    apply(db, caller, ApplyRequest(toml=SITE.replace("99999", f"{nodes:05}")))
    for k in range(PROJECTS):
        grant(db, caller, GrantRequest(project=f"p{k}", amount=10**6, unit="EBA-kWh", since="2020-01-01"))
    centre = [Node(f"n{k:05}", start - PUSH_S) for k in range(nodes)]

    def push_until(end: float) -> bytes:
        sent = [(body, jobs) for _, _, body, jobs in pushes(centre, end)]
        receive.save(db, [(caller, receive.prepare(caller, "vega", body)) for body, _ in sent])
        return log_of([job for _, jobs in sent for job in jobs])

    log = push_until(start + 3600 - PUSH_S)
    with mock.patch("joulebook.books.intake.imports.steps.settle"):
        import_jobs(db, caller, BytesIO(log), JobsFile())
    push_until(start + 3600)
    db.engine.dispose()


def work(url: str, ready: Any, results: Any) -> None:
    db = Measured(url)
    with db.read() as conn:
        load_catalog(conn)
    ready.wait()
    while any(backlog(db).values()):
        keep_up(db, 60, lambda: True)
        time.sleep(0.1)
    results.put(db.figures)


def measure(db: Database, workers: int) -> None:
    spawn, url = multiprocessing.get_context("spawn"), db.url.render_as_string(hide_password=False)
    ready, results, runs = spawn.Barrier(workers + 1), spawn.Queue(), backlog(db)["runs"]
    with ExitStack() as stack:
        for _ in range(workers):
            (process := spawn.Process(target=work, args=(url, ready, results))).start()
            stack.callback(process.kill)
        ready.wait(120)
        began, before = time.perf_counter(), database_cpu_seconds(db)
        figures = sum((results.get(timeout=3600) for _ in range(workers)), Counter[tuple[str, str]]())
        wall_s, server_s = time.perf_counter() - began, database_cpu_seconds(db) - before
    with db.read() as conn:
        posted = conn.scalar(select(func.count()).select_from(entries))
    cpu_s, waited_s, held_s = (
        sum(n for (what, _), n in figures.items() if what == k) for k in ("cpu", "waited", "held")
    )
    priced = figures["planned", "runs"] / runs
    print(f"{workers} workers: {runs:,} runs settled in {wall_s:.1f} s, with {posted:,} entries")
    print(f"  Priced for each: {priced:.2f}; CPU: {cpu_s:.1f} s, and the server's {server_s:.1f} s")
    print(f"  Each waited for the lock {waited_s / workers / wall_s:.0%} of the time; held: {held_s / wall_s:.0%}")
    cores = lock = 0.0
    for chore, each_second in ARRIVING.items():
        rows, cpu, held, writes = (figures[what, chore] for what in ("planned", "cpu", "held", "writes"))
        cores, lock = cores + each_second * cpu / rows, lock + each_second * held / rows
        print(
            f"  {rows:7,} {chore:8} each {cpu / rows * 1000:.3f} CPU-ms and {held / rows * 1000:.3f} ms of the lock; "
            f"{held / writes * 1000:.1f} ms a write; {LARGE_SITE:,} nodes bring {each_second:.0f} a second"
        )
    print(f"  At that cost, {LARGE_SITE:,} nodes need {cores:.2f} cores of workers")
    print(
        f"  and {cores * server_s / cpu_s:.2f} of the server; as one cluster, they hold its lock {lock:.0%}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    args = parser.parse_args()
    random.seed(1)
    with tempfile.TemporaryDirectory() as directory:
        store_backlog(file := Path(directory, "books.db"), args.nodes)
        for workers in args.workers:
            with OURS.copy_of(file) as db:
                measure(db, workers)


if __name__ == "__main__":
    main()
