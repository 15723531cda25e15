"""Carrying a change to any number of runs or hours, without holding the write lock for long.

A command commits its decision together with a sweep. Whoever settles next takes the sweep on, a step in each
transaction, so the change is finished even if the command is killed. Sweeps are done in the order in which they began.
"""

from functools import partial

from pydantic import TypeAdapter
from sqlalchemy import Connection, func, select

from joulebook.books.access import causes
from joulebook.books.settlement.sweep_kinds import AnySweep, RepriceRuns
from joulebook.books.settlement.tables import sweeps
from joulebook.db.chores import Chore, PlannedWrite

_JSON: TypeAdapter[AnySweep] = TypeAdapter(AnySweep)
_QUEUE = select(sweeps).order_by(sweeps.c.id)


def start(conn: Connection, *wanted: AnySweep) -> None:
    """Begin some sweeps, with the present block's cause. A small one is over when this returns."""
    for sweep in dict.fromkeys(wanted):
        last, cause_id = conn.execute(select(sweeps).order_by(sweeps.c.id.desc()).limit(1)).first(), causes.id_of(conn)
        if last and last.cause_id == cause_id and (both := _joined(_JSON.validate_json(last.rest), sweep)):
            conn.execute(sweeps.update().filter_by(id=last.id).values(rest=both.model_dump_json()))
        elif rest := sweep if last else sweep.step(conn):
            conn.execute(sweeps.insert().values(rest=rest.model_dump_json(), cause_id=cause_id))


def _joined(waiting: AnySweep, new: AnySweep) -> AnySweep | None:
    """A long file of grid data asks to reprice runs again and again. One walk through them is enough."""
    return waiting.widened(new) if isinstance(waiting, RepriceRuns) and isinstance(new, RepriceRuns) else None


def unfinished(conn: Connection) -> int:
    return conn.scalar(select(func.count()).select_from(sweeps)) or 0


def sweeping(scale: int = 1) -> Chore:
    """The chore of taking the first sweep a step further. A caller that holds up nobody may `scale` the steps up."""
    change = PlannedWrite(partial(_step, scale=scale))
    return Chore("sweeps", _QUEUE, 1, lambda *_: change, claim=lambda _: "all")


def _step(conn: Connection, scale: int) -> None:
    if not (row := conn.execute(_QUEUE.limit(1)).first()):
        return
    with causes.acting_for(causes.by_id(conn, [row.cause_id])[row.cause_id]):
        rest = _JSON.validate_json(row.rest).step(conn, scale)
    if rest:
        conn.execute(sweeps.update().filter_by(id=row.id).values(rest=rest.model_dump_json()))
    else:
        conn.execute(sweeps.delete().filter_by(id=row.id))
