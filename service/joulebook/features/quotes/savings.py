"""What a person's latest runs would have saved on another machine, or at another hour."""

from typing import Any

import polars as pl
from pydantic import BaseModel, Field
from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import entries_of_runs
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.ledger import standing
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.memo import Memo
from joulebook.features.quotes import asker
from joulebook.features.quotes.advice import WORTH_CHANGING
from joulebook.features.quotes.hindsight import Evidence, alternatives
from joulebook.support import clock
from joulebook.support.errors import Invalid
from joulebook.support.fields import Text

col = pl.col
DAYS = 90  # only runs that ended within so many days of the person's latest are looked at
_FACTS = "cluster job label name partition nodes state began end elapsed cpu_s memory_gb".split()  # noqa: SIM905


class SavingsRequest(BaseModel, extra="forbid"):
    user: Text | None = Field(None, description="Only an admin may name another user")
    last: int = Field(300, ge=1, le=2000, description="How many runs")


class Saving(TypedDict):
    """The `runs` on `origin` that would have gained: what they cost and emitted, and how much they could have saved."""

    origin: str
    machine: str
    unit: str
    basis: Evidence
    flags: str
    runs: int
    charge: float
    carbon_g: float
    charge_saved: float
    carbon_saved_g: float
    mean_delay_h: float


class Savings(TypedDict):
    """A run counts at most once in each list. Machines are ordered by the charge saved, and hours by carbon saved.

    Runs that were waived, changed or refunded are left out.
    """

    runs: int
    another_machine: list[Saving]
    another_hour: list[Saving]


@operation("user")
def savings(db: Database, caller: Caller, request: SavingsRequest) -> Savings:
    """What a person's runs would have saved elsewhere or later. It covers the 90 days up to their latest run."""
    with db.read() as conn:
        catalog = load_catalog(conn)
        books = latest_charges(conn, caller, catalog, request)
        compared, moves = better_choices(conn, db.memo, catalog, caller, at_list_price(books))
    return Savings(
        runs=compared,
        another_machine=summed(moves.filter(kind="machine"), "charge_saved"),
        another_hour=summed(moves.filter(kind="hour"), "carbon_saved_g"),
    )


def latest_charges(conn: Connection, caller: Caller, catalog: Catalog, request: SavingsRequest) -> pl.DataFrame:
    """What the ledger has for the person's latest runs, with a row for each machine that a run was on."""
    if (person_id := asker.person(conn, caller, catalog, request.user)) is None:
        raise Invalid("user: expected a name")
    query = select(runs.c.id.label("run"), *(runs.c[name] for name in _FACTS)).order_by(runs.c.end.desc())
    query = query.where(runs.c.person_id == person_id, runs.c.end <= clock.now(), runs.c.id == runs.c.run)
    latest = bulk.load(conn, query.where(caller.sees_people(runs)).limit(request.last))
    latest = latest.filter(col("end") > col("end").max() - DAYS * DAY)
    return standing(entries_of_runs(conn, latest["run"])).join(latest, on="run")


def at_list_price(books: pl.DataFrame) -> pl.DataFrame:
    """Leave out runs that were waived, changed or refunded: no choice of the person's would have changed their bill."""
    return books.filter((col("adjusted") == 0).all().over("run"))


def better_choices(
    conn: Connection, memo: Memo, catalog: Catalog, caller: Caller, books: pl.DataFrame
) -> tuple[int, pl.DataFrame]:
    """Count the runs that can be compared. For those that gain, give the cheapest other machine and the best hour."""
    rows = alternatives(conn, memo, catalog, caller, books)
    here = rows.filter(kind="here").select("id", "unit", "charge", "carbon_g", origin="machine", began="start")
    pairs = here.join(rows, on=["id", "unit"], suffix="_then").with_columns(
        charge_saved=col("charge") - col("charge_then"),
        carbon_saved_g=col("carbon_g") - col("carbon_g_then"),
        delay_h=(col("start") - col("began")) / HOUR,
    )
    cheaper = pairs.filter(col("charge_saved") > WORTH_CHANGING * col("charge").abs(), kind="machine")
    cheapest = cheaper.sort("charge_saved", "machine").unique("id", keep="last")
    return len(here), pl.concat([cheapest, pairs.filter(kind="hour")])


def summed(pairs: pl.DataFrame, by: str) -> list[Saving]:
    sums = pairs.group_by("origin", "machine", "unit", "basis").agg(
        col("flags").min(),
        col("charge", "carbon_g", "charge_saved", "carbon_saved_g").sum(),
        runs=pl.len(),
        mean_delay_h=col("delay_h").mean(),
    )
    items: Any = sums.sort(-col(by), "origin", "machine").to_dicts()
    return list(items)
