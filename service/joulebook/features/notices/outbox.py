"""The queue of messages. A message is queued in the transaction that decides on it, and sent outside any."""

import json
import logging
import random
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

from sqlalchemy import Connection, Row, select

from joulebook.core.accounting.units import DAY, HOUR, SECOND
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.features.notices import recipients
from joulebook.features.notices.mail import Mailer
from joulebook.features.notices.message import Message, NotDelivered, Sender
from joulebook.features.notices.settings import Channel, MessageSettings
from joulebook.features.notices.tables import outbox
from joulebook.features.notices.webhook import Webhook
from joulebook.support import clock
from joulebook.support.errors import Unavailable

log = logging.getLogger(__name__)
o = outbox.c
MINUTE = 60 * SECOND
SENDERS: dict[Channel, Callable[[MessageSettings], Sender]] = {"email": Mailer, "webhook": Webhook}
RETRIES = [MINUTE, 5 * MINUTE, 30 * MINUTE, *(hours * HOUR for hours in (2, 5, 10, 14, 20, 24))]
# Longer than an attempt can take, so another process retries a message only if the first has died.
LEASE = 30 * MINUTE
OUT_OF_DATE = 4 * DAY
AT_ONCE = 500


def queue(conn: Connection, settings: MessageSettings, kind: str, facts: Mapping[int, Any], now: int) -> None:
    """Queue a message on each channel for each person in `facts` who wants this kind."""
    wanted = recipients.willing(conn, facts, kind)
    recipients.enter(conn, wanted)
    rows = [
        (uuid.uuid4().hex, kind, channel, "waiting", person_id, now, 0, now, json.dumps(facts[person_id]))
        for person_id in wanted
        for channel in settings.channels
    ]
    columns = ["uid", "kind", "channel", "state", "person_id", "created_at", "attempts", "due", "facts"]
    bulk.insert_rows(conn, outbox, columns, rows)


def deliver(db: Database, settings: MessageSettings, go_on: Callable[[], bool], *only: Any) -> int:
    """Send the messages that are due, and return how many went. A channel that is down is left for the next round."""
    sent = 0
    for channel in settings.channels:
        due = select(outbox).where(o.channel == channel, o.due <= clock.now(), *only).order_by(o.due, o.id)
        with db.read() as conn:
            rows = conn.execute(due.limit(AT_ONCE)).all()
        with closing(SENDERS[channel](settings)) as sender:
            for row in rows:
                if not go_on():
                    break
                if not (message := _claim(db, settings, row)):
                    continue
                try:
                    sender.send(message)
                except NotDelivered as failure:
                    log.warning("message %d was not delivered by %s: %s", row.id, channel, failure)
                    _record(db, row, _after(failure, row.attempts))
                    if failure.scope == "channel":
                        break
                else:
                    _record(db, row, _finished("sent"))
                    sent += 1
    return sent


def _claim(db: Database, settings: MessageSettings, row: Row[*tuple[Any, ...]]) -> Message | None:
    """Take a message for sending, or drop it if it should not go. If several processes try, only one gets it."""
    now, unchanged = clock.now(), outbox.update().where(o.id == row.id, o.due == row.due, o.attempts == row.attempts)
    with db.append() as conn:
        person = recipients.look_up(conn, settings, row.person_id)
        reasons = {
            "the person has opted out or left": not recipients.willing(conn, [row.person_id], row.kind),
            "the person has no address": row.channel == "email" and not person["address"],
            "it is out of date": now > row.created_at + OUT_OF_DATE,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            conn.execute(unchanged.values(_finished("dropped", reason)))
            return None
        if not conn.execute(unchanged.values(due=now + LEASE, attempts=o.attempts + 1)).rowcount:
            return None
    del person["muted"]
    return Message(row.uid, row.kind, row.created_at, json.loads(row.facts), settings.public_url, **person)


def _after(failure: NotDelivered, earlier_attempts: int) -> dict[str, Any]:
    if failure.scope == "for good" or earlier_attempts >= len(RETRIES):
        return _finished("failed", str(failure))
    wait = max(round(RETRIES[earlier_attempts] * random.uniform(1, 1.1)), min(failure.wait_ms, DAY))
    return {"due": clock.now() + wait, "error": str(failure)}


def _finished(state: str, error: str | None = None) -> dict[str, Any]:
    return {"state": state, "error": error, "due": None, "facts": None}


def _record(db: Database, row: Row[*tuple[Any, ...]], values: dict[str, Any]) -> None:
    """Store how an attempt went. It waits out a long import, because an unrecorded message would be sent again."""
    deadline = clock.now() + LEASE
    while clock.now() < deadline:
        with suppress(Unavailable), db.append() as conn:
            conn.execute(outbox.update().where(o.id == row.id, o.uid == row.uid).values(values))
            return
