"""Our own CSV of jobs."""

from collections.abc import Iterator

import polars as pl

from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.files.table import read_table

REQUIRED = ["job_id", "user", "project", "cores", "start", "end"]
OPTIONAL = [
    "partition",
    "nodes",
    "gpus",
    "energy_j",
    "submit",
    "state",
    "qos",
    "memory_gb",
    "cpu_s",
    "exclusive",
]


def read(lines: Iterator[str], timezone: str, outcome: Outcome) -> Iterator[Cells]:
    for cells in read_table(lines, [REQUIRED], OPTIONAL, outcome):
        for field in ("job_id", "user", "project"):
            cells.name(field)
        for field in ("partition", "qos", "state"):
            cells.name(field, default="")
        cells.number("cores", "gpus", "energy_j", "memory_gb", "cpu_s")
        cells.flag("exclusive")
        cells.span(timezone)
        cells.time("submit", timezone)
        cells.set(nodes=cells.text("nodes").str.replace_all(r",\s+", ","), node_wide=pl.lit(False))
        cells.expect(
            "nodes",
            ~pl.col("nodes").str.contains(r"^\d+$").fill_null(False),
            "a hostlist such as n[01-04], not a count",
        )
        yield cells
