"""What a person's latest runs would have saved on another machine, or at another hour."""

from typing import Any

import polars as pl
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.db.database import Database
from joulebook.features.quotes import asker
from joulebook.features.quotes.advice import WORTH_CHANGING
from joulebook.features.quotes.hindsight import Evidence, alternatives
from joulebook.features.quotes.history import RUNS
from joulebook.support import clock
from joulebook.support.errors import Invalid
from joulebook.support.fields import Text

col = pl.col
DAYS = 90  # only runs that ended within so many days of the person's latest are looked at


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
    """A run counts at most once in each list. Machines are ordered by the charge saved, and hours by carbon saved."""

    runs: int
    another_machine: list[Saving]
    another_hour: list[Saving]


@operation("user")
def savings(db: Database, caller: Caller, request: SavingsRequest) -> Savings:
    """What a person's runs would have saved elsewhere or later. It covers the 90 days up to their latest run."""
    with db.read() as conn:
        catalog = load_catalog(conn)
        if (person_id := asker.person(conn, caller, catalog, request.user)) is None:
            raise Invalid("user: expected a name")
        ended = RUNS.where(runs.c.person_id == person_id, runs.c.end <= clock.now()).order_by(runs.c.end.desc())
        latest = conn.scalar(ended.with_only_columns(runs.c.end).limit(1)) or 0
        chosen = ended.where(runs.c.end > latest - DAYS * DAY, caller.sees_people(runs)).limit(request.last)
        rows = alternatives(conn, db.memo, catalog, caller, chosen, person_id)
    here = rows.filter(kind="here").select("id", "unit", "charge", "carbon_g", origin="machine", began="start")
    pairs = here.join(rows, on=["id", "unit"], suffix="_then").with_columns(
        charge_saved=col("charge") - col("charge_then"), carbon_saved_g=col("carbon_g") - col("carbon_g_then")
    )
    cheaper = pairs.filter(col("charge_saved") > WORTH_CHANGING * col("charge").abs(), kind="machine")
    return Savings(
        runs=len(here),
        another_machine=_summed(cheaper.sort("charge_saved", "machine").unique("id", keep="last"), "charge_saved"),
        another_hour=_summed(pairs.filter(kind="hour"), "carbon_saved_g"),
    )


def _summed(pairs: pl.DataFrame, by: str) -> list[Saving]:
    sums = pairs.group_by("origin", "machine", "unit", "basis").agg(
        col("flags").min(),
        col("charge", "carbon_g", "charge_saved", "carbon_saved_g").sum(),
        runs=pl.len(),
        mean_delay_h=((col("start") - col("began")) / HOUR).mean(),
    )
    items: Any = sums.sort(-col(by), "origin", "machine").to_dicts()
    return list(items)
