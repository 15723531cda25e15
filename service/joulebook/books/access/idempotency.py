"""Writes that happen once, however often they are sent with the same Idempotency-Key."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam, select, tuple_

from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import replies
from joulebook.core.accounting.units import DAY
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.errors import Conflict

R = TypeVar("R")

KEPT = 7 * DAY
# Each new key deletes a few expired ones, so the table stops growing even where no worker runs.
SWEPT_BY_A_KEY, SWEPT_AT_ONCE = 10, 1000
_KEY, _HAS_EXPIRED = replies.c["token_id", "key"], replies.c.stored_at <= bindparam("now") - KEPT
# Rows that another transaction is deleting are left to it, so that no admission waits for another project's.
_EXPIRED = select(*_KEY).where(_HAS_EXPIRED).limit(bindparam("most")).with_for_update(skip_locked=True)
_SWEEP = replies.delete().where(tuple_(*_KEY).in_(_EXPIRED))


def once(
    conn: Connection,
    caller: Caller,
    request: BaseModel,
    write: Callable[[], R],
    secret: str | None = None,
    about: int | None = None,
) -> R:
    """Call `write` and store its reply, or give the stored reply if the caller's token has sent this key lately.

    The reply's `secret` field is not stored. A reply that may name a person must say whom it is `about`, so that it
    is deleted when they are forgotten.
    """
    if caller.idempotency_key is None or caller.token_id is None:
        return write()
    key = {"token_id": caller.token_id, "key": caller.idempotency_key}
    # Empty fields are left out, so that a release may add an optional field without changing the digests.
    given = {name: value for name, value in request.model_dump(mode="json").items() if value not in (None, "")}
    digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
    now = clock.now()
    conn.execute(replies.delete().filter_by(**key).where(replies.c.stored_at <= now - KEPT))
    # Take the key first: a second request with it then waits here until this transaction ends.
    row = key | {"digest": digest, "reply": "", "person_id": about, "stored_at": now}
    bulk.insert_rows(conn, replies, list(row), [tuple(row.values())], bulk.IGNORE)
    stored = conn.execute(select(replies).filter_by(**key)).one()
    if stored.digest != digest:
        raise Conflict("this Idempotency-Key was used for another request")
    if stored.reply:
        return cast(R, json.loads(stored.reply))
    reply: Any = write()
    conn.execute(
        replies.update().filter_by(**key).values(reply=json.dumps(reply | {secret: None} if secret else reply))
    )
    conn.execute(_SWEEP, {"now": now, "most": SWEPT_BY_A_KEY})
    return cast(R, reply)


def delete_expired(db: Database) -> None:
    """Delete the replies that have expired, in short transactions."""
    asked = {"now": clock.now(), "most": SWEPT_AT_ONCE}
    with db.read() as conn:
        more = conn.scalar(select(replies.c.key).where(_HAS_EXPIRED).limit(1), asked) is not None
    while more:
        with db.append() as conn:
            more = conn.execute(_SWEEP, asked).rowcount == SWEPT_AT_ONCE
