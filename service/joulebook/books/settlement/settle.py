"""Settlement: from new facts to ledger entries. Any process may take any step, and holds the lock only to write it."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.facts.queues.batches import QUEUED_AT_ONCE, queue_fresh
from joulebook.books.facts.queues.hours import AT_ONCE
from joulebook.books.facts.queues.tables import stuck_runs
from joulebook.books.facts.readings.tables import FRESH, batches
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import last_entry
from joulebook.books.ledger.tables import entries
from joulebook.books.settlement import floors, hours, retention
from joulebook.books.settlement.charge import charge_stale_runs, unpriced
from joulebook.core.accounting.units import FOREVER, HOUR
from joulebook.db.database import Database, Plan, PlannedWrite, carry_out
from joulebook.support import clock

# The worker's portions are small enough that each is written within milliseconds.
BATCHES, HOURS, RUNS, PERIODS = 200, 40, 200, 2
# How long one kind of work may keep the others waiting.
TURN_S = 5
# Hours that are attributed before they are due, each round. It costs little, and keeps a small site's meters current.
SPARE_HOURS = 8


class Settled(TypedDict):
    entries: int
    notes: list[str]


def settle(db: Database) -> None:
    """Charge every finished run by the facts at hand. Recent hours that no run waits for are left to the worker."""
    _finish(db, _plans(clock.now() - HOUR))


def settle_within(conn: Connection) -> None:
    """Settle inside the caller's transaction, and fail if its change has made a run impossible to price."""
    for plan in _plans(clock.now() - HOUR, strict=True):
        while carry_out(conn, plan):
            pass


def keep_up(db: Database, chores_s: float, go_on: Callable[[], bool]) -> None:
    """Do one round of the worker's: first all that charges wait for, then each other chore for up to `chores_s`."""

    def repeat(plan: Plan, for_s: float) -> bool:
        until = time.monotonic() + for_s
        while (more := db.revise(plan)) and go_on() and time.monotonic() < until:
            db.checkpoint()
        return more

    pressing: list[Plan] = [
        partial(_queue_fresh, most=BATCHES),
        partial(hours.refresh, due_by=AT_ONCE, most=HOURS),
        floors.learn,
        partial(charge_stale_runs, most=RUNS, patient=True),
    ]
    while sum(repeat(plan, TURN_S) for plan in pressing):
        if not go_on():
            return
    if not repeat(partial(hours.refresh, due_by=clock.now(), most=HOURS), chores_s):
        db.revise(partial(hours.refresh, due_by=FOREVER, most=SPARE_HOURS))
    for tidy in (retention.compact, retention.thin_out):
        repeat(partial(tidy, most=PERIODS), chores_s)
    db.checkpoint()


def _plans(due_by: int, strict: bool = False) -> list[Plan]:
    attribute = partial(hours.refresh, due_by=due_by)
    # Attribution finds what a floor is learned from, and a new floor has its hours attributed again.
    return [_queue_fresh, attribute, floors.learn, attribute, partial(charge_stale_runs, strict=strict)]


def _finish(db: Database, plans: list[Plan]) -> None:
    for plan in plans:
        while db.revise(plan):
            pass


def _queue_fresh(conn: Connection, most: int = QUEUED_AT_ONCE) -> PlannedWrite | None:
    if not (count := len(conn.execute(select(batches.c.id).where(FRESH).limit(most)).all())):
        return None
    return PlannedWrite(partial(queue_fresh, most=most), more=count == most)


@operation()
def settle_now(db: Database, caller: Caller) -> Settled:
    """Do all of the worker's work, due or not, and count the entries posted meanwhile."""
    with db.write() as conn:
        last = last_entry(conn)
        conn.execute(stuck_runs.update().values(retry_at=0))
    _finish(db, [*_plans(FOREVER), retention.compact, retention.thin_out])
    with db.read() as conn:
        return Settled(
            entries=conn.scalar(select(func.count()).where(entries.c.id > last, caller.at_site(entries))) or 0,
            notes=unpriced(conn, caller.at_site(runs)),
        )
