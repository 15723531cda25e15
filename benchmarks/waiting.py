"""How long an admission waits beside each command that works on the whole of the books.

python benchmarks/waiting.py [RUNS] [WORD ...]

The books are in SQLite, or on the PostgreSQL server that BENCH_DB names, and are served with a worker. Given words,
only the commands whose label has one of them are run, after the import.
"""

import http.client
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from common import COMMAND, SITE, new_site, serving
from jobs import write_grid, write_log

from joulebook.books.access import tokens
from joulebook.books.access.caller import operator
from joulebook.books.intake.imports.listing import page
from joulebook.db.database import Database
from joulebook.support.paging import NewestFirst

PAUSE_S = 0.01
TARGET_MS = 250
JOB = {"user": "u1", "project": "p1", "nodes": 1, "cores": 4, "time_limit_s": 3600}


def commands(directory: Path) -> Iterator[tuple[str, list[object]]]:
    """Yield each command with its label. Those that price runs again take the last month, or a twelfth of them.

    No step of theirs is longer for a whole year, and the benchmark would take many times as long.
    """
    site, grid, grants = (directory / name for name in ("site.toml", "grid.csv", "grants.csv"))
    site.write_text(SITE.replace("[site.north]", "[site.north]\npue = 1.2"))
    write_grid(grid)
    header, *hours = grid.read_text().splitlines(keepends=True)
    grid.write_text("".join([header, *hours[-31 * 24 :]]))
    rows = (f"p{k % 100},{k + 1},EBA-kWh,2026-{k // 100 + 2:02}-01,{k}\n" for k in range(500))
    grants.write_text("".join(["project,amount,unit,from,id\n", *rows]))
    december, why = "--from=2026-12-01", "--reason=a test"
    for flags in (["--dry-run"], []):
        for label, command in {
            "import grid": ["import", "grid", grid, "--zone=FR"],
            "import grants": ["import", "grants", grants],
            "apply --from": ["apply", site, december, "--yes"],
            "fit --from": ["fit", december],
            "close": ["close", "2026-01", "--yes"],
        }.items():
            yield " ".join([label, *flags]), [*command, *flags]
    yield "close --withdraw", ["close", "--withdraw", why]
    yield "grant --from", ["grant", "p1", 1000, "EBA-kWh", "--from=2025-12-01", "--until=2026-11-15"]
    yield "adjust", ["adjust", 77, "--waive", why]
    yield "backup", ["backup", directory / "backup.db"]
    # A third of all the runs are u1's, and a twentieth u4's.
    yield "person join", ["person", "join", "u5", "u4", "--yes"]
    yield "person retire --on", ["person", "retire", "u1", "--on=2026-10-31"]
    yield "person forget", ["person", "forget", "u2", "--yes"]
    yield "import jobs, a twelfth again", ["import", "jobs", directory / "twelfth.txt"]
    yield "import jobs --dry-run", ["import", "jobs", directory / "more.txt", "--dry-run"]
    yield "import jobs, a twelfth more", ["import", "jobs", directory / "more.txt"]
    yield "undo --dry-run", ["undo", "LAST", why, "--dry-run"]
    yield "undo", ["undo", "LAST", why, "--yes"]


def write_logs(directory: Path, count: int) -> None:
    """Write the year's log as the first eleven twelfths and the rest, and also a part of the first."""
    write_log(whole := directory / "whole.txt", count, "sacct")
    header, *rows = whole.read_text().splitlines(keepends=True)
    first, twelfth = [row for k, row in enumerate(rows) if k % 12], rows[::12]
    for name, some in {"first": first, "more": twelfth, "twelfth": first[: len(twelfth)]}.items():
        (directory / f"{name}.txt").write_text("".join([header, *some]))


def beside_admissions(port: int, token: str, label: str, arguments: list[object]) -> float:
    """Run a command while admissions come one after another, and return the longest that one took, in ms."""
    service, headers = http.client.HTTPConnection("127.0.0.1", port, timeout=300), {"Authorization": f"Bearer {token}"}
    began, waits = time.perf_counter(), list[float]()
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        while run.poll() is None:
            asked = time.perf_counter()
            service.request("POST", "/v1/admissions", json.dumps(JOB), headers | {"Content-Type": "application/json"})
            reply = service.getresponse()
            if (body := reply.read()) and reply.status != 200:
                raise SystemExit(f"an admission failed beside {label}: {body!r}")
            waits.append(1000 * (time.perf_counter() - asked))
            time.sleep(PAUSE_S)
        if run.returncode:
            raise SystemExit(f"{label} failed: {run.communicate()[1].decode()}")
    seconds, median = time.perf_counter() - began, sorted(waits)[len(waits) // 2]
    print(f"{label:<32}{seconds:8.1f}{len(waits):12,}{median:11.1f}{max(waits):10.0f}", flush=True)
    return max(waits)


def last_import(db: Database) -> object:
    return page(db, operator(), NewestFirst(limit=1))["items"][0]["id"]


def main(count: int, words: list[str]) -> None:
    with new_site() as (db, directory):
        write_logs(directory, count * 12 // 11)
        token = tokens.create(db, operator(), tokens.TokenRequest(name="slurm", role="scheduler"))["token"]
        with serving(worker=True) as (_, port):
            print(f"{'Beside':<32}{'Took, s':>8}{'Admissions':>12}{'Median, ms':>11}{'Worst':>10}")
            beside_admissions(port, token, "(warming up)", ["imports"])
            worst = [beside_admissions(port, token, "import jobs", ["import", "jobs", directory / "first.txt"])]
            for label, arguments in commands(directory):
                if not words or any(word in label for word in words):
                    given = [last_import(db) if argument == "LAST" else argument for argument in arguments]
                    worst.append(beside_admissions(port, token, label, given))
    print(f"The worst wait was {max(worst):.0f} ms; the target is under {TARGET_MS}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, sys.argv[2:])
