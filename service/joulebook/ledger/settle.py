"""Settlement: from new facts to ledger entries. Any process may take any step, and holds the lock only to write it."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.core.units import FOREVER
from joulebook.db.database import Database, Plan, carry_out
from joulebook.db.schema import FRESH, batches, entries, stuck_runs
from joulebook.ledger.charge import RUNS_AT_ONCE, charge, in_portions, whole_runs
from joulebook.readings import hours, retention, store
from joulebook.readings.queue import AT_ONCE

__all__ = ["RUNS_AT_ONCE", "in_portions", "keep_up", "settle", "settle_now", "settle_within", "whole_runs"]

# The worker's portions are small enough that each is written within milliseconds.
BATCHES, HOURS, RUNS, PERIODS = 200, 40, 200, 2
# How long one kind of work may keep the others waiting.
TURN_S = 5
# Hours that are attributed before they are due, each round. It costs little, and keeps a small site's meters current.
SPARE_HOURS = 8


class Settled(TypedDict):
    entries: int


def settle(db: Database, due_by: int | None = None, go_on: Callable[[], bool] = lambda: True) -> None:
    """Charge every finished run by the facts at hand, and attribute the hours that are due, by default now."""
    while _queue_fresh(db, store.QUEUED_AT_ONCE) and go_on():
        pass
    plans: list[Plan] = [partial(hours.refresh, due_by=due_by or clock.now()), charge]
    for plan in plans:
        while db.revise(plan) and go_on():
            pass


def keep_up(db: Database, chores_s: float, go_on: Callable[[], bool]) -> None:
    """The worker's round: all that some charge waits for, and then other work for up to `chores_s` of each kind."""

    def repeat(step: Callable[[], bool], for_s: float) -> bool:
        until = time.monotonic() + for_s
        while (more := step()) and go_on() and time.monotonic() < until:
            db.checkpoint()
        return more

    def revising(plan: Callable[..., object], **options: int) -> Callable[[], bool]:
        return partial(db.revise, partial(plan, **options))  # type: ignore[arg-type]

    pressing = [
        partial(_queue_fresh, db, BATCHES),
        revising(hours.refresh, due_by=AT_ONCE, most=HOURS),
        revising(charge, most=RUNS, patient=True),
    ]
    while any([repeat(step, TURN_S) for step in pressing]):  # noqa: C419
        if not go_on():
            return
    if not repeat(revising(hours.refresh, due_by=clock.now(), most=HOURS), chores_s):
        revising(hours.refresh, due_by=FOREVER, most=SPARE_HOURS)()
    for tidy in (retention.compact, retention.thin_out):
        repeat(revising(tidy, most=PERIODS), chores_s / 2)
    db.checkpoint()


def _queue_fresh(db: Database, most: int) -> bool:
    with db.read() as conn:
        if conn.scalar(select(batches.c.id).where(FRESH).limit(1)) is None:
            return False
    with db.write() as conn:
        return store.queue_fresh(conn, most)


def settle_within(conn: Connection) -> None:
    """For a change that must be seen whole or not at all. It fails if it makes a run impossible to price."""
    while store.queue_fresh(conn):
        pass
    plans: list[Plan] = [partial(hours.refresh, due_by=clock.now()), partial(charge, strict=True)]
    for plan in plans:
        while carry_out(conn, plan):
            pass


def settle_now(db: Database, caller: Caller) -> Settled:
    """Do all of the worker's work, due or not, and count the entries posted meanwhile."""
    caller.require()
    with db.write() as conn:
        last = conn.scalar(select(func.max(entries.c.id))) or 0
        conn.execute(stuck_runs.update().values(retry_at=0))
    settle(db, FOREVER)
    for tidy in (retention.compact, retention.thin_out):
        while db.revise(tidy):
            pass
    with db.read() as conn:
        return Settled(
            entries=conn.scalar(select(func.count()).where(entries.c.id > last, caller.at_site(entries))) or 0
        )
