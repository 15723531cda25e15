"""Settling a dispute: waiving, changing or moving a run's charge."""

from decimal import Decimal
from typing import Any, Literal, Self

import polars as pl
from pydantic import BaseModel, Field, model_validator
from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook.books.access import audit, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import write_once
from joulebook.books.access.tables import projects
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.readings.profiles import profiles_of
from joulebook.books.facts.runs.ids import Reference, find_run
from joulebook.books.facts.runs.segments import whole_runs
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.amounts import in_words, to_steps
from joulebook.books.ledger.entries import entries_of_runs
from joulebook.books.settlement.post import post
from joulebook.books.settlement.tables import adjustments
from joulebook.core.accounting.ledger import standing
from joulebook.core.accounting.tariffs import scale_of
from joulebook.support import clock
from joulebook.support.errors import Conflict, Invalid
from joulebook.support.fields import NeededReason, Text

Action = Literal["waive", "change", "move", "restore"]


class AdjustRequest(BaseModel, extra="forbid"):
    """`change` takes the new `amount`, and `move` the `project`. `restore` goes back to the tariff's amount."""

    run: Reference
    action: Action
    amount: Decimal | None = Field(None, ge=0, lt=10**18)
    project: Text | None = None
    reason: NeededReason

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for action, field in (("change", "amount"), ("move", "project")):
            if (self.action == action) != (getattr(self, field) is not None):
                raise ValueError(f"{field}: expected with the action {action}, and with no other")
        return self


class Posted(TypedDict):
    project: str
    amount: float
    unit: str


class Adjusted(TypedDict):
    run_id: str
    posted: list[Posted]


@write_once()
def adjust(conn: Connection, caller: Caller, request: AdjustRequest) -> Adjusted:
    """Post the difference. Later facts still correct the run's footprint, but leave this standing."""
    run, run_id = find_run(conn, caller, request.run)
    if (rows := whole_runs(conn, [run])).is_empty():
        raise Conflict(f"run {run_id} has not ended, so it has no charge yet")
    catalog, profiles = load_catalog(conn), profiles_of(conn, rows["id"].to_list())
    post(conn, catalog, rows, profiles)  # what was due anyway is no part of the adjustment
    before = entries_of_runs(conn, rows["run"])

    if request.project:
        decision = _move(conn, caller, run, request.project)
    else:
        decision = {} if request.action == "restore" else _fixed(standing(before), request.amount or Decimal())
    action = "waive" if request.amount == 0 else request.action
    row = {"run": run, "action": action, "reason": request.reason, "by": caller.name, "at": clock.now()}
    conn.execute(adjustments.insert().values(**row, **decision))
    post(conn, catalog, whole_runs(conn, [run]), profiles, "adjustment")

    new = entries_of_runs(conn, rows["run"])[len(before) :].group_by("project_id", "unit", maintain_order=True)
    sums = new.agg(pl.sum("amount"))
    names = parties.names(conn, "project", sums["project_id"])
    reply = Adjusted(
        run_id=run_id,
        posted=[Posted(project=names[p], amount=n / scale_of(unit), unit=unit) for p, unit, n in sums.iter_rows()],
    )
    to = in_words(decision["amount"], decision["unit"]) if action == "change" else request.project
    what = f"run {run_id} to {to}" if to else f"run {run_id}"
    audit.record(conn, caller, action, what, request.reason, project_id=rows["project_id"][-1])
    return reply


def _move(conn: Connection, caller: Caller, run: int, project: str) -> dict[str, Any]:
    payer = parties.find(conn, "project", project, caller.at_site(projects))
    job = select(runs.c.job).where(runs.c.id == run).scalar_subquery()
    moved = runs.update().where(runs.c.job == job, runs.c.run == run, runs.c.project_id != payer)
    if not conn.execute(
        moved.values(project_id=payer, moved_from=func.coalesce(runs.c.moved_from, runs.c.project_id))
    ).rowcount:
        raise Conflict(f"the run is already charged to {project}")
    return {"project_id": payer}


def _fixed(accounts: pl.DataFrame, amount: Decimal) -> dict[str, Any]:
    if not amount:
        return {"amount": 0, "share": 0.0}
    if len(units := accounts["unit"].unique()) != 1:
        raise Invalid("amount: the run is not charged in exactly one unit, so it can be waived but not changed")
    steps, asked = to_steps(amount, units.item()), (accounts["amount"] - accounts["adjusted"]).sum()
    return {"amount": steps, "unit": units.item(), "share": steps / float(asked) if asked > 0 else 1.0}
