"""The Standard Workload Format: a header of `;` lines, then 18 numbers a job, with -1 for unknown."""

import re
from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.jobs.limits import NO_PROJECT
from joulebook.books.intake.jobs.log import Log
from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import SECOND
from joulebook.files.cells import Cells
from joulebook.files.table import numbered
from joulebook.support.errors import Invalid

col = pl.col

FIELDS = [
    *("job", "submit", "wait", "run_time", "processors", "cpu_time", "memory", "requested_processors"),
    *("requested_time", "requested_memory", "status", "user", "group", "program", "queue", "partition"),
    *("preceding_job", "think_time"),
]
NAMES = ["job", "user", "group", "queue", "partition", "program", "requested_time"]
AMOUNTS = ["submit", "wait", "run_time", "processors", "cpu_time", "requested_processors", "requested_memory", "status"]
STATES = {0: State.FAILED, 1: State.COMPLETED, 5: State.CANCELLED}
PARTIAL = [2.0, 3.0, 4.0]


def recognises(head: list[str]) -> bool:
    mark = r"(?i);\s*(?:UnixStartTime|Version|Computer|MaxJobs|MaxProcs)\s*:|\s*(?:-?[\d.]+\s+){17}-?[\d.]+\s*$"
    return any(re.match(mark, line) for line in head)


def read(log: Log) -> Iterator[Cells]:
    origin = None
    for chunk in numbered(log.lines()):
        # Logs that were joined end to end each have their own origin.
        given = col("text").str.extract(r"(?i)^;\s*UnixStartTime\s*:\s*([0-9]{1,10})$").cast(pl.Int64)
        chunk = chunk.with_columns(origin=given.forward_fill().fill_null(pl.lit(origin, pl.Int64)))
        origin = chunk["origin"][-1] if len(chunk) else origin
        jobs = chunk.filter(~col("text").str.starts_with(";"))
        if len(jobs) and origin is None:
            raise Invalid(
                f"line {jobs['line'][0]}: expected a line such as '; UnixStartTime: 843480031' above the jobs"
            )
        yield _records(_fields(jobs), log)


def _fields(jobs: pl.DataFrame) -> Cells:
    cells = Cells(jobs.with_columns(col("text").str.extract_all(r"\S+")))
    count = col("text").list.len()
    cells.refuse(count != len(FIELDS), pl.format(f"expected {len(FIELDS)} fields, got {{}}", count))
    cells.refuse(col("origin").is_null(), "expected a line with UnixStartTime above this one")
    cells.set(**{name: col("text").list.get(FIELDS.index(name), null_on_oob=True) for name in NAMES + AMOUNTS})
    cells.number(*AMOUNTS)
    for name in AMOUNTS:
        cells.expect(name, (col(name) >= 0) | (col(name) == -1), "0 or more, or -1 for unknown")
    cells.set(**{name: col(name).replace(-1, None) for name in AMOUNTS})
    cells.set(**{name: col(name).replace("-1", None) for name in NAMES})
    return cells


def _records(cells: Cells, log: Log) -> Cells:
    def any_good(rows: pl.Expr) -> bool:
        return bool(cells.frame.select((rows & col("problem").is_null()).any()).item())

    def instant(seconds: pl.Expr) -> pl.Expr:
        return ((col("origin") + seconds) * SECOND).round().clip(0, 2**60).cast(pl.Int64, strict=False)

    partial = col("status").is_in(PARTIAL).fill_null(False) & col("problem").is_null()
    if any_good(partial):
        log.outcome.note("the parts of jobs that were swapped out (status 2 to 4) were passed over for their summaries")
        cells.frame = cells.frame.filter(~partial)
    cells.expect("submit", col("submit").is_not_null(), "seconds after UnixStartTime")
    cores = pl.coalesce(col("processors", "requested_processors").replace(0, None))
    if any_good(cores.is_null() & (col("run_time") > 0)):
        log.outcome.note("jobs with no number of processors were kept as never started, at no charge")
    start = col("submit") + col("wait").fill_null(0)
    cells.set(cores=cores, run_time=pl.when(cores.is_not_null()).then("run_time"))
    cells.set(
        job_id=col("job"),
        project=col("group"),
        qos=col("queue"),
        name=col("program"),
        time_limit_s=col("requested_time").str.extract(r"^([0-9]+(?:\.[0-9]+)?)$").cast(pl.Float64),
        state=col("status").replace_strict(STATES, default=None),
        submit=instant(col("submit")),
        start=instant(start),
        end=instant(start + col("run_time").fill_null(0)),
        gpus=pl.lit(0.0),
        # Both are given for one processor, memory in KB.
        cpu_s=col("cpu_time").replace(0, None) * col("cores"),
        memory_gb=col("requested_memory") * col("cores") / 2**20,
    )
    for field, default in {
        "job_id": None,
        "user": "unknown",
        "project": NO_PROJECT,
        "partition": "",
        "qos": "",
    }.items():
        cells.name(field, default)
    return cells
