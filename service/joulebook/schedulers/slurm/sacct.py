"""Slurm's records of jobs, with no field that a user writes freely."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from joulebook.core.accounting.states import UNFINISHED
from joulebook.schedulers.slurm import commands
from joulebook.schedulers.slurm.log.sacct_lines import COMMAND

FIELDS = list(dict.fromkeys([*shlex.split(COMMAND)[-1].split(","), "TimelimitRaw"]))
LABEL, RAW_ID, USER, ACCOUNT, STATE, SUBMIT, START, END = map(
    FIELDS.index, ["JobID", "JobIDRaw", "User", "Account", "State", "Submit", "Start", "End"]
)
GROWING = {FIELDS.index(field) for field in ("ElapsedRaw", "TotalCPU", "ConsumedEnergyRaw")}
IDS_AT_ONCE = 1000


@dataclass
class Record:
    """One attempt of a job."""

    row: list[str]
    lines: list[str]  # its own and its steps'

    @property
    def job(self) -> str:
        return self.row[RAW_ID]

    @property
    def member(self) -> tuple[str, str]:
        return self.row[USER], self.row[ACCOUNT]

    @property
    def submitted(self) -> int:
        return int(self.row[SUBMIT])

    @property
    def end(self) -> int | None:
        return int(self.row[END]) if self.row[END].isdigit() else None

    @property
    def digest(self) -> int:
        """The same while there is nothing new to say. That a running job has run for longer is no news."""
        return hash(tuple(self.lines if self.end else (cell for k, cell in enumerate(self.row) if k not in GROWING)))


def between(since: float, until: float, *options: str) -> list[Record]:
    """The jobs that were running or eligible at some time in the window, but for those still pending."""
    start, end = (datetime.fromtimestamp(t, UTC).strftime("%Y-%m-%dT%H:%M:%S") for t in (since, until))
    delimiter = commands.new_delimiter()
    output = commands.run(
        *("sacct", "--allusers", "--local", "--duplicates", "--parsable", "--noheader", "--noconvert"),
        *(f"--delimiter={delimiter}", f"--format={','.join(FIELDS)}", "-S", start, "-E", end, *options),
    )
    records: list[Record] = []
    for row in commands.rows(output, delimiter, len(FIELDS)):
        if "." not in row[RAW_ID]:
            # When slurmdbd catches up, a job's start arrives with its last state, and its end some time later.
            if not row[END].isdigit() and row[STATE] not in ("PENDING", *UNFINISHED):
                row[STATE] = "RUNNING" if row[START].isdigit() else "PENDING"
            records.append(Record(row, []))
        if records:
            records[-1].lines.append("|".join(row))
    return [record for record in records if record.row[STATE] != "PENDING"]


def of_jobs(ids: Collection[str], since: float, until: float) -> list[Record]:
    """Asked for by id, sacct also shows a job that never became eligible. The window keeps out a reused id's past."""
    listed = sorted(ids)
    parts = (listed[at : at + IDS_AT_ONCE] for at in range(0, len(listed), IDS_AT_ONCE))
    return [record for part in parts for record in between(since, until, f"--jobs={','.join(part)}")]


def dump(records: Iterable[Record], header: bool = True) -> bytes:
    """As `sacct -P` would print them."""
    lines = [*(["|".join(FIELDS)] if header else []), *(line for record in records for line in record.lines), ""]
    return "\n".join(lines).encode()
