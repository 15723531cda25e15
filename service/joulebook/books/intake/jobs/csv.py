"""Our own CSV of jobs."""

from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.jobs.log import Log
from joulebook.files.cells import Cells
from joulebook.files.table import DELIMITERS, heading, read_table

OPTIONS = ["time_format"]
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
    "time_limit_s",
    "name",
]


def recognises(head: list[str]) -> bool:
    """Look for `project` or `cores` beside a job id or a start. Schedulers' own logs have other names for those."""
    for line in head:
        for delimiter in DELIMITERS:
            names = {heading(title) for title in line.split(delimiter)}
            if names & {"jobid", "start"} and names & {"project", "cores"}:
                return True
    return False


def read(log: Log) -> Iterator[Cells]:
    for cells in read_table(log.lines(), [REQUIRED], OPTIONAL, log.outcome):
        # A data frame saves whole numbers as 7.0, which must not become a second job 7.
        cells.set(job_id=pl.col("job_id").str.replace(r"^(\d+)[.,]0$", "$1"))
        for field in ("job_id", "user", "project"):
            cells.name(field)
        for field in ("partition", "qos", "state"):
            cells.name(field, default="")
        cells.number("cores", "gpus", "energy_j", "memory_gb", "cpu_s", "time_limit_s", counts=["cores", "gpus"])
        cells.flag("exclusive")
        cells.respell(["submit", "start", "end"], log.options.time_format)
        cells.span(log.timezone, others=["submit"])
        cells.set(nodes=cells.text("nodes").str.replace_all(r",\s+", ","), node_wide=pl.lit(False))
        cells.expect(
            "nodes",
            ~pl.col("nodes").str.contains(r"^\d+$").fill_null(False),
            "a hostlist such as n[01-04], not a count",
        )
        yield cells
