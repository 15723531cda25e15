"""What leavers cost an import, and how long joining, exporting and forgetting the busiest person take.

python benchmarks/people.py [JOBS]
"""

import sys
import time

import polars as pl
from common import new_site
from jobs import jobs, timed, write_log

from joulebook.books.access import parties
from joulebook.db.database import Database


def identify(db: Database, rows: pl.DataFrame, label: str) -> None:
    with db.write() as conn:
        started = time.process_time()
        parties.identify(conn, "user", rows)
        print(f"finding the users of {len(rows):,} jobs, {label}: {time.process_time() - started:.3f} CPU-s")


def main(count: int) -> None:
    listed = ((f"u{job.user}", job.start * 1000) for job in jobs(count))
    rows = pl.DataFrame(listed, ["user", "start"], orient="row").with_columns(site=pl.lit("north"))
    print(", ".join(f"{user} has {runs:,} runs" for user, runs in rows["user"].value_counts(sort=True).head(2).rows()))
    with new_site() as (db, directory):
        write_log(directory / "jobs.txt", count, "sacct")
        timed("import", "jobs", directory / "jobs.txt", "--cluster", "vega", label="import jobs")
        identify(db, rows, "with no leaver")
        timed("person", "list")
        timed("person", "export", "u1")
        timed("person", "join", "u1", "u2", "--yes")
        timed("person", "forget", "u1", "--yes")
        identify(db, rows, "with one")
        timed("verify")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
