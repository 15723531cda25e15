"""Write a small database for later releases to open, and what it reads as.

Run: python -m tests.db.releases.write DIRECTORY
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from tests.harness import KWH, Books, batch, meter, record

H = 3600
VIEWS = [["jobs"], ["report", "--by", "user"], ["balance", "physics"], ["meters"], ["statements"], ["audit"]]


def fill(books):
    books.apply(tariffs=[{"method": "energy", "price": 0.25, "currency": "EUR"}])
    books.ok("grant", "physics", 100, "kWh", "--from", "2026-01-01", "--enforce")
    books.send(batch([0, 1800, H], meter("node", [0, 0.25 * KWH, 0.5 * KWH])))
    books.record(record(1, 0, H, cores=64), record(2, 0, H, nodes="n2", energy_j=2 * KWH, state="NODE_FAIL"))
    books.import_jobs(record(3, H, 2 * H, nodes="n2", user="ben", project="biology"), record(4, H, None, nodes="n3"))
    books.ok("settle")
    books.import_jobs(record(3, H, 2 * H, nodes="n2", user="ben", project="biology", energy_j=KWH))
    books.import_grid((0, H, 40))
    books.ok("member", "physics", "ada", "--role", "manager")
    books.ok("cap", "physics", "ada", 50, "kWh")
    books.ok("adjust", 3, "--waive", "--reason", "a slow file system")
    books.ok("close", "2026-01", "--yes")
    books.ok("settle")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "books.db")
        books = Books(f"sqlite:///{path}", Path(directory))
        books.db.migrate()
        fill(books)
        token = books.token("user", "ada")
        views, name = {" ".join(view): books.json(*view) for view in VIEWS}, books.db.revision()
        books.close()
        Path(sys.argv[1], f"{name}.db.gz").write_bytes(gzip.compress(path.read_bytes()))
        Path(sys.argv[1], f"{name}.json").write_text(json.dumps({"token": token, "views": views}, indent=1) + "\n")
