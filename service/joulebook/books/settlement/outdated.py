"""Runs that an earlier edition of the rules charged. An upgrade leaves them alone until an admin asks."""

from dataclasses import replace

import polars as pl
from sqlalchemy import Connection, exists, select, tuple_

from joulebook.books.facts.readings.tables import hours, profiles
from joulebook.books.facts.runs import neighbours
from joulebook.books.facts.runs.segments import segments
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import is_charged_earlier
from joulebook.books.ledger.tables import terms
from joulebook.books.settlement import floors
from joulebook.books.settlement.attribute import attributed_again
from joulebook.books.settlement.post import owed
from joulebook.core.accounting import shared_figures
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.ledger import EDITION, TOTALS
from joulebook.db import bulk
from joulebook.db.memo import Memo

col = pl.col
ROUNDING = 10  # in the ledger's smallest steps


def charged_earlier(conn: Connection, among: pl.Series) -> pl.Series:
    """Pick out the runs that an earlier edition charged."""
    if conn.scalar(select(terms.c.id).where(terms.c.edition < EDITION).limit(1)) is None:
        return among.clear()
    query = select(runs.c.id).where(bulk.among(conn, runs.c.id, among), is_charged_earlier(runs.c.id))
    return bulk.load(conn, query, about=len(among))["id"]


def would_change(
    conn: Connection,
    catalog: Catalog,
    rows: pl.DataFrame,
    entered: pl.DataFrame,
    earlier: pl.Series,
    stays: pl.DataFrame,
    memo: Memo,
) -> pl.Series:
    """The runs among `rows` that an earlier edition charged or attributed, and that today's would charge otherwise.

    `earlier` are those that it charged, and `stays` the stored ones around them.
    `memo` keeps what is the same for every portion of runs.
    """
    p = profiles.c
    in_old_hour = exists().where(
        tuple_(*hours.primary_key) == tuple_(p.cluster, p.node, p.hour), hours.c.edition < EDITION
    )
    attributed = conn.scalars(select(p.segment).where(bulk.among(conn, p.segment, rows["id"]), in_old_hour)).all()
    unweighed = neighbours.without_stays(catalog, rows, stays)
    old = col("id").is_in([*attributed, *unweighed]).any().over("run")
    old |= col("run").is_in(earlier.implode())
    if (rows := rows.filter(old)).is_empty():
        return rows["run"]
    today = defaulted = memo.get("defaults", catalog, lambda: _with_todays_defaults(catalog))
    if attributed:
        today = memo.get("floors", catalog, lambda: floors.foreseen(conn, defaulted))
    found = list(attributed_again(conn, today, rows["id"].to_list()))
    # These runs have no stored stays, so their neighbours are looked for among themselves.
    expected = owed(conn, today, rows, found, stays=shared_figures.stays(segments(rows), today))
    charged = entered.filter(col("run").is_in(rows["run"].implode())).select("run", -col(TOTALS))
    gaps = pl.concat([expected.select("run", *TOTALS), charged]).group_by("run").sum()
    return gaps.filter(pl.any_horizontal(col(TOTALS).abs() > ROUNDING))["run"]


def _with_todays_defaults(catalog: Catalog) -> Catalog:
    """Return the catalog as it would be if the same site file were applied again today."""
    machines = [
        replace(v, spec=v.spec.model_copy(update={"reserves_memory": True})) if v.spec.reserves_memory is None else v
        for v in catalog.machines
    ]
    return replace(catalog, machines=machines)
