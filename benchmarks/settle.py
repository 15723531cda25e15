"""Stored readings beside Prometheus: the disk that they take, and the energy of jobs from them.

    python benchmarks/settle.py [--nodes N] [--trials N]

Both sides get the same six hours of 1,000 nodes with 8 meters, in steps of 1 J, and compact them.
Each node ran ten jobs.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import requests
from common import cpu_seconds, database_cpu_seconds, new_site, peer_serving
from ingest import KINDS, NODES, TRIALS, as_json, for_prometheus, median_ratio, push, workload
from sqlalchemy import select

from joulebook.books.access.caller import operator
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.readings import blocks
from joulebook.books.facts.readings.tables import hours
from joulebook.books.intake.jobs import store as runs
from joulebook.books.intake.jobs.records import Records
from joulebook.books.intake.readings import receive
from joulebook.books.settlement.attribute import HOURS_AT_ONCE, work_out
from joulebook.books.settlement.hours import on_runs
from joulebook.books.settlement.settle import settle, settle_now
from joulebook.db.database import Database
from joulebook.support import clock

PERIOD_S, JOBS_A_NODE = blocks.PERIOD // 1000, 10
JOB_S = PERIOD_S // JOBS_A_NODE

Job = tuple[str, int]  # node and start


def cpu_of(db: Database, work: Callable[[], object]) -> float:
    before = database_cpu_seconds(db), time.process_time()
    work()
    return time.process_time() - before[1] + database_cpu_seconds(db) - before[0]


def our_bytes(db: Database) -> int:
    """The disk space of the readings' table and its indexes, in whole pages."""
    with db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as conn:
        if db.sqlite:
            return conn.exec_driver_sql("SELECT SUM(pgsize) FROM dbstat WHERE name LIKE 'batches%'").scalar_one()
        conn.exec_driver_sql("VACUUM FULL batches")  # a live table uses the room of the deleted batches again
        return conn.exec_driver_sql("SELECT pg_total_relation_size('batches')").scalar_one()


def our_energy(db: Database) -> float:
    """All of attribution, from the blocks to each run's energy by component and slot."""
    with db.read() as conn:
        catalog, keys = load_catalog(conn), sorted(map(tuple, conn.execute(select(*hours.primary_key))))
        portions = (keys[k : k + HOURS_AT_ONCE] for k in range(0, len(keys), HOURS_AT_ONCE))
        return sum(on_runs(hour.profiles) for some in portions for _, hour in work_out(conn, catalog, some)) / 1000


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
    args, caller = parser.parse_args(), operator()
    end = (int(time.time()) // PERIOD_S - 1) * PERIOD_S
    batches = list(workload(30, PERIOD_S // 300, args.nodes, end, digits=0))
    count = len(batches) * 30 * len(KINDS)
    jobs = [(node, t[0] + k * JOB_S) for node, t, _ in batches[: args.nodes] for k in range(JOBS_A_NODE)]
    whole_node = {"user": "ada", "project": "physics", "cores": 128, "exclusive": True}
    records = [
        {"job_id": k, "nodes": node, "start": clock.iso(1000 * t), "end": clock.iso(1000 * (t + JOB_S)), **whole_node}
        for k, (node, t) in enumerate(jobs)
    ]
    site = '[site.north]\nzone="FR"\n[machine.m]\nsite="north"\ncluster="vega"\ncores=128\ncpu_tdp_w=560\ngpus=4\n'
    with new_site(site) as (db, _), peer_serving() as (pid, port, data):
        receive.save(db, [(caller, receive.prepare(caller, "vega", as_json(batch))) for batch in batches])
        loose = our_bytes(db)
        runs.receive(db, caller, Records.model_validate({"runs": records}))
        settling, compacting = cpu_of(db, lambda: settle(db)), cpu_of(db, lambda: settle_now(db, caller))
        print(f"{len(jobs):,} jobs attributed from loose batches, priced and posted: {settling:.1f} CPU-s")
        print(f"Compaction: {compacting / args.nodes * 1000:.1f} CPU-ms for a node's six hours")

        push(port, [for_prometheus(batch) for batch in batches], args.nodes)
        requests.post(f"http://127.0.0.1:{port}/api/v1/admin/tsdb/snapshot", timeout=600).raise_for_status()
        ours = our_bytes(db)
        theirs = sum(file.stat().st_size for file in (data / "snapshots").rglob("*") if file.is_file())
        print(
            f"Disk for a reading: {ours / count:.2f} bytes ({loose / count:.2f} before compaction); "
            f"prometheus {theirs / count:.2f}, ratio {ours / theirs:.2f}"
        )

        energies, our_s, their_s = [], [], []
        for _ in range(args.trials):
            our_s.append(cpu_of(db, lambda: energies.append(our_energy(db))))
            before = cpu_seconds(pid)
            energies.append(their_energy(port, jobs))
            their_s.append(cpu_seconds(pid) - before)
    print(
        f"Energy of {len(jobs):,} jobs: {statistics.median(our_s):.2f} CPU-s; prometheus "
        f"{statistics.median(their_s):.2f}, median ratio {median_ratio(their_s, our_s):.2f}; "
        f"the totals differ by {np.ptp(energies) / energies[0]:.4%}"
    )


if __name__ == "__main__":
    main()
