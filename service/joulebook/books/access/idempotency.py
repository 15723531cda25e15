"""Writes that happen once, however often they are sent with the same Idempotency-Key.

Keys belong to a token, so that of a caller with none is passed over.
"""

import json
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, select

from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import replies
from joulebook.support.errors import Conflict


def earlier_reply(conn: Connection, caller: Caller, key: str | None, request: BaseModel) -> Any:
    if key is None or caller.token_id is None:
        return None
    row = conn.execute(select(replies).where(replies.c.token_id == caller.token_id, replies.c.key == key)).first()
    if row and row.request != request.model_dump_json():
        raise Conflict("this Idempotency-Key was used for another request")
    return row and json.loads(row.reply)


def remember(conn: Connection, caller: Caller, key: str | None, request: BaseModel, reply: object) -> None:
    if key is not None and caller.token_id is not None:
        row = {"token_id": caller.token_id, "key": key, "request": request.model_dump_json()}
        conn.execute(replies.insert().values(**row, reply=json.dumps(reply)))
