"""What has been spent, which balances and caps both read.

The starts and ends of a project's grants cut time into periods. The table `spending` has each person's charges in
each period, and a charge falls in the period in which its use ended.
"""

import polars as pl
from sqlalchemy import Connection, bindparam, func, select

from joulebook.books.ledger.tables import entries, grants, spending
from joulebook.db import bulk

AMOUNTS = select(*entries.c["project_id", "unit", "person_id", "ended", "amount"])
_KEY = spending.c["project_id", "unit", "since"]
PERIODS = select(*_KEY, bulk.total(spending.c.amount)).group_by(*_KEY)
# Every admission makes these queries, and building one takes longer than answering it.
_ACCOUNT = (spending.c.project_id == bindparam("project")) & (spending.c.unit == bindparam("unit"))
_OF_PROJECT = PERIODS.where(_ACCOUNT)
_OF_PERSON = _OF_PROJECT.where(spending.c.person_id == bindparam("person"))


def in_periods(conn: Connection, project_id: int, unit: str, person_id: int | None = None) -> dict[int, int]:
    """What a project, or one of its members, was charged in each period, by the period's start."""
    query = _OF_PROJECT if person_id is None else _OF_PERSON
    rows = conn.execute(query, {"project": project_id, "unit": unit, "person": person_id})
    return {row.since: row.amount for row in rows}


def by_period(conn: Connection, charges: pl.DataFrame) -> pl.DataFrame:
    """Rows of `spending`, from rows with the columns of `AMOUNTS`. Charges from before any grant are left out."""
    g, account = grants.c, ["project_id", "unit"]
    theirs = select(g.project_id, g.unit, g.since, g.until).where(
        bulk.among(conn, g.project_id, charges["project_id"].unique()), g.amends.is_(None)
    )
    edges = bulk.load(conn, theirs).unpivot(index=account).select(*account, since="value").unique().sort("since")
    placed = (
        charges.select(AMOUNTS.selected_columns.keys())
        .sort("ended")
        .join_asof(edges, left_on="ended", right_on="since", by=account, check_sortedness=False)
    )
    return placed.drop_nulls("since").group_by(*account, "since", "person_id").agg(pl.sum("amount"))


def rebuild(conn: Connection, project_id: int, unit: str, since: int) -> None:
    """Add up the entries again, from the period that has `since`: a grant's new dates cut the periods elsewhere."""
    theirs = (spending.c.project_id == project_id) & (spending.c.unit == unit)
    first = conn.scalar(select(func.max(spending.c.since)).where(theirs, spending.c.since <= since))
    first = since if first is None else first
    charges = bulk.load(conn, AMOUNTS.filter_by(project_id=project_id, unit=unit).where(entries.c.ended >= first))
    conn.execute(spending.delete().where(theirs, spending.c.since >= first))
    bulk.add_to(conn, spending, by_period(conn, charges))
