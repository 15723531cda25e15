"""Runs that an undo took away and that come back. An admin's waiver, changed amount or move then counts again."""

from dataclasses import replace

import polars as pl
from sqlalchemy import Connection, exists, select

from joulebook.books.facts.runs.tables import former_runs, runs
from joulebook.books.intake.jobs.conflicts import MINUTE
from joulebook.books.intake.jobs.copies import WIDEST_SHIFT, ZONE_STEP
from joulebook.books.intake.jobs.merge import Merged, paid_by
from joulebook.books.settlement.tables import adjustments
from joulebook.db import bulk

col = pl.col


def with_old_decisions(conn: Connection, cluster: str, stored: pl.DataFrame, merged: Merged) -> Merged:
    """Make each newly finished run the heir of a removed one with its id and start, perhaps in another time zone."""
    a, f = adjustments.c, former_runs.c
    query = select(a.run.label("old"), a.project_id.label("payer"), f.job, f.label, f.began).join(
        former_runs, f.id == a.run
    )
    is_gone = ~exists().where(runs.c.id == a.run)
    decisions = bulk.load(conn, query.where(f.cluster == cluster, is_gone).order_by(a.id))
    if decisions.is_empty():
        return merged
    new = merged.rows.filter("final", col("id") == col("run")).join(stored.filter("final"), on="id", how="anti")
    pairs = pl.concat(
        decisions.join(new, on=name, suffix="_new").select("old", "run", "began", "began_new")
        for name in ("job", "label")
    )
    shift = (col("began") // MINUTE - col("began_new") // MINUTE).abs() * MINUTE
    pairs = pairs.filter(shift % ZONE_STEP == 0, shift <= WIDEST_SHIFT).sort((col("began") - col("began_new")).abs())
    nearest = pairs.unique("old", keep="first", maintain_order=True).unique("run", keep="first")
    heirs = dict(nearest.select("old", "run").iter_rows())
    moves = decisions.drop_nulls("payer").select("old", "payer").iter_rows()
    payers = {heirs[old]: payer for old, payer in moves if old in heirs}
    return replace(merged, rows=paid_by(merged.rows, payers), heirs=merged.heirs | heirs)
