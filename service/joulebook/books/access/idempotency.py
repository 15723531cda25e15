"""Writes that happen once, however often they are sent with the same Idempotency-Key."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from sqlalchemy import Connection, select

from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import replies
from joulebook.db import bulk
from joulebook.support.errors import Conflict

R = TypeVar("R")


def once(
    conn: Connection,
    caller: Caller,
    request: BaseModel,
    write: Callable[[], R],
    secret: str | None = None,
    about: int | None = None,
) -> R:
    """Call `write` and store its reply, or give the stored reply if the caller's token has sent this key before.

    The reply's `secret` field is not stored. A reply that may name a person must say whom it is `about`, so that it
    is deleted when they are forgotten.
    """
    if caller.idempotency_key is None or caller.token_id is None:
        return write()
    key = {"token_id": caller.token_id, "key": caller.idempotency_key}
    # Empty fields are left out, so that a release may add an optional field without changing the digests.
    given = {name: value for name, value in request.model_dump(mode="json").items() if value not in (None, "")}
    digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
    # Take the key first: a second request with it then waits here until this transaction ends.
    row = key | {"digest": digest, "reply": "", "person_id": about}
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
    return cast(R, reply)
