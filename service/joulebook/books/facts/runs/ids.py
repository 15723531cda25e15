"""Run ids: `CLUSTER:RAW_JOB_ID:START`, the start in Unix seconds. They are the same in every database."""

import re
from typing import Annotated

import polars as pl
from pydantic import StringConstraints
from sqlalchemy import ColumnElement, Connection, select, union_all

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
    """Select the runs that a run id or a job id stands for. The id of an array stands for all its tasks."""
    if match := re.fullmatch(r"([^:]+):(.+):(\d{1,10})(?:\.(\d{3}))?", reference, re.ASCII):
        cluster, job, seconds, ms = match.groups()
        return (
            (runs.c.cluster == cluster) & (runs.c.job == job) & (runs.c.began == int(seconds) * SECOND + int(ms or 0))
        )
    other = runs.alias().c
    matches = [column == reference for column in (other.job, other.label)]
    # A task is 12_3 or 12[3], and a part of a heterogeneous job 12+1. An index serves the range, but not the prefix.
    if array := re.fullmatch(r"(\d+)(?:\[\])?", reference, re.ASCII):
        matches += [
            column.between(f"{array[1]}{mark}0", f"{array[1]}{mark}9z")
            & column.startswith(array[1] + mark, autoescape=True)
            for column in (other.job, other.label)
            for mark in "_[+"
        ]
    return runs.c.id.in_(union_all(*(select(other.id).where(match) for match in matches)))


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
        rest = ["  and perhaps more"] * (len(found) == MAX_MATCHES)
        raise Conflict("\n".join([f"job {reference} has several runs; name one of them:", *listing, *rest]))
    return found["id"].item(), found["name"].item()
