"""A month closed and exported in every format, as whole processes; then billing's reports, over HTTP.

python benchmarks/exports.py [RUNS_A_MONTH] [MONTHS]

The last month is the one exported. `833334 12` stores ten million runs.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import requests
from common import COMMAND, SITE, new_site, serving
from jobs import HEADER, START, YEAR, Job, jobs, sacct, timed

from joulebook.books.access.caller import operator
from joulebook.books.intake.site.apply import ApplyRequest, apply
from joulebook.features.billing.months import after, first_day

PRICED = "[[tariff]]\nprice = 0.21\ncurrency = 'EUR'\n"


def write_month(path: Path, count: int, month: str, first_id: int) -> None:
    """The year's jobs, drawn together so that all end within the month and before any change of the clocks."""
    with path.open("w") as log:
        log.write(HEADER)
        for j in jobs(count):
            start = first_day(month) * 86400 + (j.start - START) * 23 * 86400 // YEAR
            log.write(sacct(Job(first_id + j.id, j.user, start, j.seconds, j.first, j.nodes, j.cores)))


def ask(port: int, token: str, path: str) -> None:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        url = f"http://127.0.0.1:{port}/v1/{path}"
        requests.get(url, headers={"Authorization": f"Bearer {token}"}, timeout=60).raise_for_status()
        times.append(time.perf_counter() - began)
    print(f"GET {path:<40}{1000 * median(times):8.0f} ms", flush=True)


def main(count: int = 1_000_000, length: int = 1) -> None:
    months = [after("2025-01", k) for k in range(length)]
    with new_site() as (db, directory):
        apply(db, operator(), ApplyRequest(toml=SITE + PRICED, since="2025-01-01"))
        for k, month in enumerate(months):
            write_month(log := directory / "sacct.txt", count, month, k * count)
            timed("import", "jobs", log, label=f"import {month}")
            timed("close", month, "--yes")
        timed("grant", "p1", 1000, "EBA-kWh", "--from=2025-01-01")
        for form in ("csv", "parquet", "focus", "xlsx", "html"):
            timed("export", f"--month={months[-1]}", f"--format={form}", "-o", directory / form, label=f"export {form}")
        token = subprocess.check_output([*COMMAND, "token", "create", "--role=admin", "bench"], text=True).strip()
        reads = ["statements", "statements/north-000001", f"closings/preview?month={months[-1]}"]
        with serving() as (_, port):
            for path in [*reads, "fiscal-year?year=2025", "sustainability?year=2025"]:
                ask(port, token, path)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
