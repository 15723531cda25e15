"""Declaring an operation: the roles that may call it, and whether it happens once however often it is sent.

The API, the pages and the command all call the decorated function, so none of them can skip its check.
"""

from collections.abc import Callable
from functools import update_wrapper, wraps
from typing import Concatenate, Generic, ParamSpec, TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection

from joulebook.books.access import causes, idempotency
from joulebook.books.access.caller import Caller, Role
from joulebook.db.database import Database
from joulebook.db.rehearsal import rehearsal

P = ParamSpec("P")
R = TypeVar("R")
Request = TypeVar("Request", bound=BaseModel)


class Operation(Generic[P, R]):
    def __init__(
        self, use_case: Callable[Concatenate[Database, Caller, P], R], roles: tuple[Role, ...], once: bool
    ) -> None:
        update_wrapper(self, use_case)
        self._use_case, self.roles, self.once = use_case, roles, once

    def __call__(self, db: Database, caller: Caller, /, *args: P.args, **fields: P.kwargs) -> R:
        caller.require_role(*self.roles)
        with causes.authored_by(caller.name):
            return self._use_case(db, caller, *args, **fields)


def operation(
    *roles: Role, once: bool = False
) -> Callable[[Callable[Concatenate[Database, Caller, P], R]], Operation[P, R]]:
    """Let admins and these roles call a function.

    With `once`, its endpoint accepts an Idempotency-Key, and the function must write through `idempotency.once`.
    """
    return lambda use_case: Operation(use_case, roles, once)


def rehearsed_if_dry_run(use_case: Callable[Concatenate[Database, P], R]) -> Callable[Concatenate[Database, P], R]:
    """Give an operation a rehearsal for its database, if its request has `dry_run` set."""

    @wraps(use_case)
    def run(db: Database, /, *args: P.args, **fields: P.kwargs) -> R:
        if not any(getattr(given, "dry_run", False) for given in (*args, *fields.values())):
            return use_case(db, *args, **fields)
        with rehearsal(db) as stand_in:
            return use_case(stand_in, *args, **fields)

    return run


def write_once(
    *roles: Role, secret: str | None = None
) -> Callable[[Callable[[Connection, Caller, Request], R]], Operation[[Request], R]]:
    """A once-only operation that is a single transaction. The reply's `secret` field is null when it is repeated."""

    def declare(write: Callable[[Connection, Caller, Request], R]) -> Operation[[Request], R]:
        @wraps(write)
        def use_case(db: Database, caller: Caller, request: Request) -> R:
            with db.write() as conn:
                return idempotency.once(conn, caller, request, lambda: write(conn, caller, request), secret)

        return Operation(use_case, roles, once=True)

    return declare
