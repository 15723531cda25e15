"""Slurm's accounting log, as `sacct -P` prints it."""

from collections.abc import Iterator

from joulebook.errors import Invalid
from joulebook.files.cells import Cells
from joulebook.runs import slurm
from joulebook.runs.log import Log
from joulebook.runs.sacct_fields import split
from joulebook.runs.sacct_lines import COMMAND, find_header, header_in

OPTIONS = ["columns", "delimiter", "time_format"]
NEEDED = [
    ["JobID", "JobIDRaw"],
    ["User", "UID"],
    ["Account"],
    ["Start"],
    ["End"],
    ["AllocTRES", "AllocCPUS", "NCPUS"],
]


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
    return slurm.records(split(lines, header, log.outcome), log)
