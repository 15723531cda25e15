"""Settlement: from new facts to ledger entries. Each step is a short transaction that any process may take."""

from collections.abc import Callable, Iterable

import polars as pl
from sqlalchemy import Connection, Select, func, select
from typing_extensions import TypedDict

from joulebook.access.caller import Caller
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import FRESH, batches, entries, profiles, runs, stale_hours, stale_runs
from joulebook.ledger.post import post
from joulebook.readings import hours, store
from joulebook.sites.store import load_catalog

RUNS_AT_ONCE = 20_000
PROFILES_AT_ONCE = 100_000


class Settled(TypedDict):
    entries: int


def _attribute(conn: Connection) -> bool:
    return hours.refresh(conn, load_catalog(conn))


def _charge(conn: Connection) -> bool:
    ids = conn.scalars(select(stale_runs.c.segment).order_by(stale_runs.c.segment).limit(RUNS_AT_ONCE)).all()
    for rows in in_portions(conn, whole_runs(conn, ids)):
        post(conn, load_catalog(conn), rows, hours.profiles_of(conn, rows["id"].to_list()))
    conn.execute(stale_runs.delete().where(bulk.among(conn, stale_runs.c.segment, ids)))
    return len(ids) == RUNS_AT_ONCE


def whole_runs(conn: Connection, ids: Iterable[int]) -> pl.DataFrame:
    """All the segments of the finished runs that these are segments of."""
    rows = bulk.load(conn, select(runs).where(bulk.among(conn, runs.c.id, ids), runs.c.final))
    resized = rows.filter((pl.col("id") != pl.col("run")) | (pl.col("since") != pl.col("began")))
    others = select(runs).where(
        bulk.among(conn, runs.c.job, resized["job"]), bulk.among(conn, runs.c.run, resized["run"])
    )
    return pl.concat([rows, bulk.load(conn, others)]).unique("id").sort("id")


def in_portions(conn: Connection, rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Whole runs, few enough at a time that their profiles fit in memory."""
    p = profiles.c
    counted = select(p.segment.label("id"), func.count().label("profiles")).where(
        bulk.among(conn, p.segment, rows["id"])
    )
    sizes = rows.join(bulk.load(conn, counted.group_by(p.segment)), on="id", how="left", maintain_order="left")
    portion = (pl.col("profiles").fill_null(0).cum_sum() // PROFILES_AT_ONCE).max().over("run")
    return sizes.with_columns(profiles=portion).partition_by("profiles", include_key=False)


# Each step, with a query that finds whether it has work. A step returns whether it may have more.
STEPS: list[tuple[Callable[[Connection], bool], Select[int]]] = [
    (store.queue_fresh, select(batches.c.id).where(FRESH).limit(1)),
    (_attribute, select(stale_hours.c.hour).limit(1)),
    (_charge, select(stale_runs.c.segment).limit(1)),
]


def settle(db: Database, go_on: Callable[[], bool] = lambda: True) -> None:
    """Do all that is due, asking `go_on` between transactions."""
    for step, due in STEPS:
        with db.read() as conn:
            more = conn.execute(due).first() is not None
        while more:
            with db.write() as conn:
                more = step(conn)
            if not go_on():
                return


def settle_within(conn: Connection) -> None:
    for step, _ in STEPS:
        while step(conn):
            pass


def settle_now(db: Database, caller: Caller) -> Settled:
    """Settle, and count the entries posted meanwhile."""
    caller.require()
    with db.read() as conn:
        last = conn.scalar(select(func.max(entries.c.id))) or 0
    settle(db)
    with db.read() as conn:
        return Settled(
            entries=conn.scalar(select(func.count()).where(entries.c.id > last, caller.at_site(entries))) or 0
        )
