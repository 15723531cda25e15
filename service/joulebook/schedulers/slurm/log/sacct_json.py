"""Reading `sacct --json` and slurmrestd's `/slurmdb/vX/jobs`, from 21.08 to 25.11, into the fields of `sacct -P`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import polars as pl
from pydantic import AliasPath, BaseModel, BeforeValidator, Field, ValidationError

from joulebook.books.facts.runs.names import as_text
from joulebook.books.intake.jobs.log import Log
from joulebook.files.cells import Cells
from joulebook.files.json_items import items
from joulebook.files.table import take
from joulebook.schedulers.slurm.log import records
from joulebook.support.errors import Invalid
from joulebook.support.fields import describe_all

Row = dict[str, Any]

COMMAND = "sacct -a -D --json -S FROM -E TO"
NO_VALUE = 2**32 - 2
SCHEMA = {"line": pl.Int64, "problem": pl.String} | dict.fromkeys(
    [
        *("jobid", "jobidraw", "cluster", "user", "account", "partition", "qos", "state", "submit", "start", "end"),
        *("elapsedraw", "suspended", "totalcpu", "alloctres", "nodelist", "consumedenergyraw"),
        *("jobname", "timelimitraw", "restarts"),
    ],
    pl.String,
)


def _unwrapped(value: Any) -> Any:
    """From 23.02 on, more and more numbers come as `{set, infinite, number}`."""
    if isinstance(value, dict):
        return value.get("number") if value.get("set") and not value.get("infinite") else None
    return value


def _at(*path: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasPath(*path))


Number = Annotated[int | None, BeforeValidator(_unwrapped)]


class Tres(BaseModel):
    type: str
    name: str | None = None
    count: Number = None

    def __str__(self) -> str:
        return f"{self.type}/{self.name}={self.count}" if self.name else f"{self.type}={self.count}"


class Timed(BaseModel):
    cpu_seconds: Number = _at("time", "total", "seconds")
    cpu_microseconds: Number = _at("time", "total", "microseconds")

    @property
    def cpu_us(self) -> int:
        return (self.cpu_seconds or 0) * 10**6 + (self.cpu_microseconds or 0)


class Step(Timed):
    id: str | int | dict[str, Any] | None = _at("step", "id")
    energy: Number = _at("statistics", "energy", "consumed")

    @property
    def name(self) -> str:
        """Take the name from the id, which is `batch`, `7.batch` or `{job_id, step_id}`.

        A user can set `name` freely.
        """
        return str(self.id.get("step_id") if isinstance(self.id, dict) else self.id).rpartition(".")[2]


class Job(Timed):
    job_id: int
    array_id: Number = _at("array", "job_id")
    task: Number = _at("array", "task_id")
    het_id: Number = _at("het", "job_id")
    component: Number = _at("het", "job_offset")
    cluster: str | None = None
    user: str | None = None
    association_user: str | None = _at("association", "user")
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    nodes: str | None = None
    state: str | list[str] = _at("state", "current", default="")
    submit: Number = _at("time", "submission")
    start: Number = _at("time", "start", default=...)
    end: Number = _at("time", "end", default=...)
    elapsed: Number = _at("time", "elapsed")
    suspended: Number = _at("time", "suspended")
    limit: Annotated[Any, BeforeValidator(_unwrapped)] = _at("time", "limit")
    name: Annotated[str | None, BeforeValidator(as_text)] = None
    restart_cnt: Annotated[Any, BeforeValidator(_unwrapped)] = None
    tres: list[Tres] = _at("tres", "allocated", default=...)
    steps: list[Step] | None = None

    @property
    def label(self) -> str:
        for parent, mark, index in ((self.array_id, "_", self.task), (self.het_id, "+", self.component)):
            if parent and index is not None and 0 <= index < NO_VALUE:
                return f"{parent}{mark}{index}"
        return str(self.job_id)

    @property
    def one_state(self) -> str:
        """Choose one of the listed states. A requeued or resized run has that state after the base state PENDING."""
        states = [self.state] if isinstance(self.state, str) else self.state
        return min(states, key=lambda state: state not in ("REQUEUED", "RESIZING"), default="")


def recognises(head: list[str]) -> bool:
    return re.match(r'\s*\{\s*"', "".join(head)) is not None


ABOUT_REFUSALS = "in JSON, the number of a refused job is its place in the list, not a line"


def read(log: Log) -> Iterator[Cells]:
    return records.read(_chunks(log), log)


def _chunks(log: Log) -> Iterator[pl.DataFrame]:
    head, found = log.content.peek(), False
    jobs = (_rows(number, item) for number, item in enumerate(items(log.content, "jobs"), 1))
    while chunk := take(jobs, lambda rows: sum(len(str(value)) for row in rows for value in row.values())):
        found = True
        yield pl.DataFrame([row for rows in chunk for row in rows], SCHEMA)
    if not found:
        _require_empty_list(head)


def _rows(number: int, item: Any) -> list[Row]:
    try:
        job = Job.model_validate(item)
    except ValidationError as error:
        return [{"line": number, "problem": describe_all(error.errors(), most=3)}]
    label, steps = job.label, job.steps or []
    # The job's own CPU time is left at 0; sacct prints the sum of its steps', to the millisecond.
    cpu_ms = (job.cpu_us or sum(step.cpu_us for step in steps)) // 1000
    fields = {
        "jobid": label,
        "jobidraw": job.job_id,
        "cluster": job.cluster,
        "user": job.user or job.association_user,
        "account": job.account,
        "partition": job.partition,
        "qos": job.qos,
        "state": job.one_state,
        "submit": job.submit,
        "start": job.start,
        "end": job.end,
        "elapsedraw": job.elapsed,
        "suspended": f"0:{job.suspended or 0}",
        "totalcpu": f"0:{cpu_ms // 1000}.{cpu_ms % 1000:03}",
        "alloctres": ",".join(str(tres) for tres in job.tres if tres.count is not None),
        "nodelist": job.nodes,
        "jobname": job.name,
        "timelimitraw": job.limit,
        "restarts": job.restart_cnt,
    }
    rows: list[Row] = [fields]
    rows += (
        {"jobid": f"{label}.{step.name}", "consumedenergyraw": step.energy}
        for step in steps
        if step.name in records.SPANNING_STEPS
    )
    return [{"line": number} | {key: str(v) for key, v in row.items() if v not in (None, "")} for row in rows]


def _require_empty_list(document: bytes) -> None:
    """Check that a reply with no jobs is really an empty list, and not an error."""
    reply: Any = None
    with suppress(ValueError):
        reply = json.loads(document)
    if isinstance(reply, dict) and reply.get("errors"):
        raise Invalid(f"the reply has no jobs, but errors: {json.dumps(reply['errors'])[:300]}")
    if not isinstance(reply, dict) or reply.get("jobs") != []:
        raise Invalid(f"expected a JSON object with a list of jobs. Dump it with: {COMMAND}")
