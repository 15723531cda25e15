"""Slurm's accounting log, as `sacct -P` prints it."""

from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.jobs.log import Log
from joulebook.files.cells import Cells
from joulebook.schedulers.slurm.log import records
from joulebook.schedulers.slurm.log.sacct_fields import split
from joulebook.schedulers.slurm.log.sacct_lines import COMMAND, find_header, header_in
from joulebook.support.errors import Invalid

OPTIONS = ["columns", "delimiter", "time_format"]
NEEDED = [
    ["JobID", "JobIDRaw"],
    ["User", "UID"],
    ["Account"],
    ["Start"],
    ["End"],
    ["AllocTRES", "AllocCPUS", "NCPUS"],
]
WHOLE = ["consumedenergyraw", "elapsedraw", "timelimitraw", "alloccpus", "ncpus", "nnodes"]


def recognises(head: list[str]) -> bool:
    return header_in(head) is not None


def read(log: Log) -> Iterator[Cells]:
    header, lines = find_header(log.lines(), log.options)
    has = set(header.columns)
    if "start" in has and has & {"elapsed", "elapsedraw"}:
        has.add("end")
    if missing := [names for names in NEEDED if not {name.lower() for name in names} & has]:
        raise Invalid(f"the log lacks {'; '.join(map(' or '.join, missing))}. Dump it with: {COMMAND}")
    if "alloctres" not in header.columns:
        log.outcome.note("the log has no AllocTRES, so no job is known to have held a GPU")
    if "jobid" not in has:
        log.outcome.note("the log has no JobID, so array tasks from a dump that had no JobIDRaw are not recognised")
    return records.read(map(_ungrouped, split(lines, header, log.outcome)), log)


def _ungrouped(chunk: pl.DataFrame) -> pl.DataFrame:
    """Remove thousands separators. sacct prints these fields as whole numbers, so 3.600 is a spreadsheet's 3600."""
    whole = pl.col([name for name in WHOLE if name in chunk])
    grouped = whole.str.contains(r"^\d{1,3}(?:[.,'\s]\d{3})+$")
    return chunk.with_columns(pl.when(grouped).then(whole.str.replace_all(r"\D", "")).otherwise(whole))
