"""Settling metered jobs: a backlog, and then one round of pushes and one record as they come live.

    python benchmarks/settle.py

1,000 nodes with 8 meters, read every 10 s and pushed every 5 minutes; ten 18-minute jobs on each.
"""

import json
import time
from collections.abc import Callable

from common import new_site
from ingest import KINDS, NODES, Batch, workload

from joulebook import clock
from joulebook.access.caller import operator
from joulebook.ledger.settle import settle
from joulebook.readings import store as readings
from joulebook.reports.totals import ReportRequest, report
from joulebook.runs import store as runs
from joulebook.runs.records import Records

JOB_S, JOBS_A_NODE = 1080, 10


def timed(label: str, work: Callable[[], object]) -> None:
    began = time.process_time()
    work()
    print(f"{label:<52}{time.process_time() - began:8.2f} CPU-s", flush=True)


def main() -> None:
    caller, batches = operator(), list(workload(30, 37))
    first = batches[0][1][0]

    def record(node: int, k: int) -> dict[str, object]:
        start, end = (clock.iso(1000 * (first + n * JOB_S)) for n in (k, k + 1))
        where = {"nodes": f"n{node:04}", "cores": 32, "gpus": 1, "start": start, "end": end}
        return {"job_id": f"{node}-{k}", "user": f"u{node % 50}", "project": f"p{k}", **where}

    def row(batch: Batch) -> readings.Row:
        node, t, energy = batch
        meters = [{"id": f"m{k}", "kind": kind, "energy_j": energy[k]} for k, kind in enumerate(KINDS)]
        return readings.prepare(caller, "vega", json.dumps({"node": node, "t": t, "meters": meters}).encode())

    with new_site() as (db, _):

        def send(*records: object) -> None:
            runs.receive(db, caller, Records.model_validate({"runs": records}))
            settle(db)

        rows = [(caller, row(batch)) for batch in batches]
        print(f"{sum(len(row.data) for _, row in rows) / len(rows) / 30 / len(KINDS):.2f} bytes a reading, as sent")
        readings.save(db, rows[:-NODES])
        records = [record(node, k) for node in range(NODES) for k in range(JOBS_A_NODE)]
        timed("9,999 jobs stored, attributed, priced and posted", lambda: send(*records[:-1]))
        readings.save(db, rows[-NODES:])
        timed("one more push from every node", lambda: settle(db))
        timed("one more record", lambda: send(records[-1]))
        total = report(db, caller, ReportRequest())["total"]
        print(f"{total['runs']:,} runs, {total['metered_share']:.0%} metered")


if __name__ == "__main__":
    main()
