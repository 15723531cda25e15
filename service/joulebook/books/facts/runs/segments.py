"""A run's segments. A run has one, and another each time that it is resized."""

from collections.abc import Iterable

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting.states import State
from joulebook.db import bulk

col = pl.col


def segments(rows: pl.DataFrame) -> pl.DataFrame:
    """Stored rows as the core takes them: each with only its own part of the run's time."""
    own = (col("elapsed") - (col("since") - col("start"))).clip(0)
    repeats = col("since") > col("start")
    return rows.with_columns(
        **{name: col(name).fill_null(0) for name in ("gpus", "cards")},
        elapsed=own,
        cpu_s=pl.when(repeats).then((col("cpu_s") * own / col("elapsed")).fill_nan(None)).otherwise("cpu_s"),
        energy_j=pl.when(~repeats).then("energy_j"),
        ran=col("elapsed") > 0,
    )


def whole_runs(conn: Connection, ids: Iterable[int]) -> pl.DataFrame:
    """All the segments of the finished runs that these are segments of."""
    rows = bulk.load(conn, select(runs).where(bulk.among(conn, runs.c.id, ids), runs.c.final))
    resized = rows.filter((pl.col("id") != pl.col("run")) | (pl.col("since") != pl.col("began")))
    others = select(runs).where(
        bulk.among(conn, runs.c.job, resized["job"]), bulk.among(conn, runs.c.run, resized["run"])
    )
    return pl.concat([rows, bulk.load(conn, others)]).unique("id").sort("id")


# A resized run is shown once, as its last segment.
SHOWN = (runs.c.id == runs.c.run) & (runs.c.state != State.RESIZED)
