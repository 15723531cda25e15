"""Run ids: `CLUSTER:RAW_JOB_ID:START`, the start in Unix seconds. They are the same in every database."""

import re
from typing import Annotated

import polars as pl
from pydantic import StringConstraints
from sqlalchemy import ColumnElement

from joulebook.core.units import SECOND
from joulebook.db.schema import runs
from joulebook.fields import PRINTABLE

Reference = Annotated[str, StringConstraints(pattern=PRINTABLE)]


def run_id() -> pl.Expr:
    seconds, ms = pl.col("began") // SECOND, pl.col("began") % SECOND
    fraction = pl.when(ms > 0).then("." + ms.cast(pl.String).str.zfill(3)).otherwise(pl.lit(""))
    return pl.format("{}:{}:{}{}", "cluster", "job", seconds, fraction)


def named(reference: str) -> ColumnElement[bool]:
    """The runs that a run id or a job id stands for."""
    if match := re.fullmatch(r"([^:]+):(.+):(\d{1,10})(?:\.(\d{3}))?", reference, re.ASCII):
        cluster, job, seconds, ms = match.groups()
        return (
            (runs.c.cluster == cluster) & (runs.c.job == job) & (runs.c.began == int(seconds) * SECOND + int(ms or 0))
        )
    return (runs.c.job == reference) | (runs.c.label == reference)
