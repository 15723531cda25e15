"""Why a charge is corrected, and who brought that about.

Code that changes facts or definitions says why with `because`. Each correction that it posts gets that cause. So do
the hours and runs that it queues, which pass it on to their corrections, whichever process settles them.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from sqlalchemy import Connection, select

from joulebook.books.access.tables import causes

SERVICE = "the service"
NEW_RECORD = "a newer record of the job, or of another on its nodes"


class Cause(NamedTuple):
    what: str
    by: str


LATE_READINGS = Cause("late readings", "the collectors")

_what: ContextVar[str | None] = ContextVar("what", default=None)
_by: ContextVar[str | None] = ContextVar("by", default=None)


def because(what: str) -> AbstractContextManager[None]:
    """Name the cause of the changes in a block, such as "the undo of import 3". It must not name a person.

    Where blocks are nested, the outer one counts. Outside any block, the cause is a newer record of a job.
    """
    return _unless_set(_what, what)


def authored_by(name: str, even_if_set: bool = False) -> AbstractContextManager[None]:
    """Name the author of the changes in a block. Every operation names its caller."""
    return _set(_by, name) if even_if_set else _unless_set(_by, name)


@contextmanager
def acting_for(cause: Cause) -> Iterator[None]:
    """Do work that is not the present caller's, such as what someone began earlier. No outer block counts."""
    with _set(_what, cause.what), _set(_by, cause.by):
        yield


def _unless_set(variable: ContextVar[str | None], value: str) -> AbstractContextManager[None]:
    return _set(variable, variable.get() or value)


@contextmanager
def _set(variable: ContextVar[str | None], value: str) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def id_of(conn: Connection, cause: Cause | None = None) -> int:
    """Return the id of a cause, by default the present block's, and store it if it is new. It needs the write lock."""
    row = (cause or Cause(_what.get() or NEW_RECORD, _by.get() or SERVICE))._asdict()
    known = conn.scalar(select(causes.c.id).filter_by(**row).limit(1))
    return int(known or conn.execute(causes.insert().values(**row).returning(causes.c.id)).scalar_one())


def by_id(conn: Connection, ids: Iterable[int]) -> dict[int, Cause]:
    return {row.id: Cause(row.what, row.by) for row in conn.execute(select(causes).where(causes.c.id.in_(set(ids))))}
