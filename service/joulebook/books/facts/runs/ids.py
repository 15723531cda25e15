"""Run ids: `CLUSTER:RAW_JOB_ID:START`, the start in Unix seconds. They are the same in every database."""

import re
from typing import Annotated

import polars as pl
from pydantic import StringConstraints
from sqlalchemy import ColumnElement, Connection, select

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.facts.runs.segments import SHOWN
from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting.units import SECOND
from joulebook.db import bulk
from joulebook.support import clock
from joulebook.support.errors import Conflict, NotFound
from joulebook.support.fields import PRINTABLE

MAX_MATCHES = 50
Reference = Annotated[str, StringConstraints(pattern=PRINTABLE)]


def run_id() -> pl.Expr:
    seconds, ms = pl.col("began") // SECOND, pl.col("began") % SECOND
    fraction = pl.when(ms > 0).then("." + ms.cast(pl.String).str.zfill(3)).otherwise(pl.lit(""))
    return pl.format("{}:{}:{}{}", "cluster", "job", seconds, fraction)


def named(reference: str) -> ColumnElement[bool]:
    """Select the runs that a run id or a job id stands for."""
    if match := re.fullmatch(r"([^:]+):(.+):(\d{1,10})(?:\.(\d{3}))?", reference, re.ASCII):
        cluster, job, seconds, ms = match.groups()
        return (
            (runs.c.cluster == cluster) & (runs.c.job == job) & (runs.c.began == int(seconds) * SECOND + int(ms or 0))
        )
    return (runs.c.job == reference) | (runs.c.label == reference)


def find_run(conn: Connection, caller: Caller, reference: str) -> tuple[int, str]:
    """Return the row id and the run id of the run that `reference` names. Fail unless the caller sees exactly one."""
    r = runs.c
    query = select(r.id, r.cluster, r.job, r.began, r.person_id, r.state).order_by(r.began).limit(MAX_MATCHES)
    found = bulk.load(conn, query.where(SHOWN, named(reference), caller.sees_people(runs))).with_columns(name=run_id())
    if found.is_empty():
        raise NotFound(f"there is no run or job {reference!r}")
    if len(found) > 1:
        users = parties.names(conn, "user", found["person_id"])
        rows = found.select("name", "person_id", "began", "state").iter_rows()
        listing = (f"  {name}  {users[person]}  {clock.iso(began)}  {state}" for name, person, began, state in rows)
        raise Conflict("\n".join([f"job {reference} has several runs; name one of them:", *listing]))
    return found["id"].item(), found["name"].item()
