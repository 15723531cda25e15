"""Who gets messages, and at which address."""

import secrets
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, select

from joulebook.books.access import parties
from joulebook.books.access.tables import departures, people
from joulebook.db import bulk
from joulebook.features.notices.settings import ADDRESS, MessageSettings
from joulebook.features.notices.tables import recipients


def enter(conn: Connection, person_ids: Iterable[int]) -> None:
    """Give each person a row of preferences, if they have none yet."""
    rows = [(person_id, "", secrets.token_urlsafe(24)) for person_id in person_ids]
    bulk.insert_rows(conn, recipients, ["person_id", "muted", "secret"], rows, bulk.IGNORE)


def willing(conn: Connection, person_ids: Iterable[int], kind: str) -> list[int]:
    """The people who have neither left nor opted out of this kind of message."""
    query = select(people.c.id, recipients.c.muted).outerjoin(recipients, recipients.c.person_id == people.c.id)
    present = people.c.id.not_in(select(departures.c.person_id))
    rows = conn.execute(query.where(bulk.among(conn, people.c.id, person_ids), present).order_by(people.c.id))
    return [row.id for row in rows if kind not in (row.muted or "").split()]


def look_up(conn: Connection, settings: MessageSettings, person_id: int) -> dict[str, Any]:
    """A person's `user` name, `site`, `address`, `muted` kinds and `secret`."""
    query = select(people, recipients).outerjoin(recipients, recipients.c.person_id == people.c.id)
    row = conn.execute(query.where(people.c.id == person_id)).one()
    user = parties.names(conn, "user", [person_id])[person_id]
    # Two people with the same login cannot share LOGIN@DOMAIN. Their names are SITE/LOGIN, which is no valid address.
    login, domain = (row.name, own) if (own := settings.domains.get(row.site)) else (user, settings.domains.get(""))
    usual = f"{login}@{domain or ''}"
    address = row.address or (usual if ADDRESS.fullmatch(usual) else None)
    return {
        "user": user,
        "site": row.site,
        "address": address,
        "muted": (row.muted or "").split(),
        "secret": row.secret,
    }
