"""What a finished run would have cost and emitted on each other machine, and at a better hour."""

from typing import Any, cast

import polars as pl
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.ids import Reference, find_run
from joulebook.books.ledger.entries import entries_of_runs
from joulebook.core.accounting.ledger import standing
from joulebook.db.database import Database
from joulebook.features.quotes.hindsight import Evidence, alternatives
from joulebook.support import clock


class Alternative(TypedDict):
    """Savings are measured against `here`, and may be negative. `charge_saved` is null if the units differ."""

    machine: str
    start: str
    time_s: float
    energy_j: float
    carbon_g: float
    charge: float
    unit: str
    carbon_saved_g: float
    charge_saved: float | None
    basis: Evidence
    flags: str


class Elsewhere(TypedDict):
    """`here` is the run with its energy spread evenly and no adjustment, so it may differ from the bill; it is
    null for a run that was resized, is not yet charged or was charged in two units. For a run that spanned machines,
    its `machine` names them all. `later` is null if no start within 24 hours was better."""

    here: Alternative | None
    machines: list[Alternative]
    later: Alternative | None


@operation("user")
def elsewhere(db: Database, caller: Caller, reference: Reference) -> Elsewhere:
    """Price a finished run on each other machine that fits, and at the best start in the 24 hours after its own."""
    with db.read() as conn:
        run, _ = find_run(conn, caller, reference)
        books = standing(entries_of_runs(conn, pl.Series([run])))
        rows = alternatives(conn, db.memo, load_catalog(conn), caller, books)
    here = next(rows.filter(kind="here").iter_rows(named=True), {})

    def of(kind: str) -> list[Alternative]:
        return [_against(row, here) for row in rows.filter(kind=kind).iter_rows(named=True)]

    return Elsewhere(here=next(iter(of("here")), None), machines=of("machine"), later=next(iter(of("hour")), None))


def _against(row: dict[str, Any], here: dict[str, Any]) -> Alternative:
    shown = cast(Alternative, {name: value for name, value in row.items() if name not in ("id", "kind")})
    shown["start"] = clock.iso(row["start"])
    shown["carbon_saved_g"] = here["carbon_g"] - row["carbon_g"]
    shown["charge_saved"] = here["charge"] - row["charge"] if row["unit"] == here["unit"] else None
    return shown
