"""Making two people one again, when the UIDs that showed their login to have changed hands no longer do."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from sqlalchemy import Connection, Row, select

from joulebook.books.access import audit, former, identities, parties, tables
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import aliases, departures, former_aliases, handovers, members, people, tokens, uids
from joulebook.books.access.uid_uses import NO_IMPORT, Numbering, clash
from joulebook.books.intake.jobs.moves import hand_over, move_runs
from joulebook.books.ledger.tables import caps, holds
from joulebook.db import bulk
from joulebook.support import clock

Handover = Row[*tuple[Any, ...]]
THEIRS = [tables.audit, tables.sessions, tables.renumberings, tokens, members, uids, handovers, caps, holds]


def drop_uids_of_import(conn: Connection, caller: Caller, cluster: str, import_id: int) -> list[str]:
    with reconsidered(conn, caller, cluster) as notes:
        conn.execute(uids.delete().filter_by(cluster=cluster, import_id=import_id))
    return notes


def drop_uids_of_period(conn: Connection, caller: Caller, cluster: str, start: int, end: int) -> list[str]:
    """Drop the UIDs that the sync or a request gave only with jobs of that time."""
    with reconsidered(conn, caller, cluster) as notes:
        within = uids.c.first >= start, uids.c.last < end
        conn.execute(uids.delete().filter_by(cluster=cluster, import_id=NO_IMPORT).where(*within))
    return notes


@contextmanager
def reconsidered(conn: Connection, caller: Caller, cluster: str) -> Iterator[list[str]]:
    """Reverse each handover whose evidence the block takes away. Afterwards the list has a note for each."""
    every = select(handovers).order_by(handovers.c.id)
    shown = [row.id for row in conn.execute(every.filter_by(cluster=cluster)).all() if _clashing_cluster(conn, row)]
    notes: list[str] = []
    yield notes
    for id_ in shown:
        handover = conn.execute(every.filter_by(id=id_)).one()  # reversing an earlier one may have changed it
        if still := _clashing_cluster(conn, handover):
            conn.execute(handovers.update().filter_by(id=id_).values(cluster=still))
        elif kept := _reverse(conn, caller, handover):
            name = parties.names(conn, "user", [kept])[kept]
            notes.append(f"{name} had been taken for two people because of a UID, and is one again")


def _clashing_cluster(conn: Connection, handover: Handover) -> str | None:
    """Find a cluster on which the two people's UIDs show them to be two."""
    clusters = set(conn.scalars(select(uids.c.cluster).filter_by(site=handover.site, login=handover.login)))
    for cluster in sorted(clusters, key=lambda name: name != handover.cluster):
        uses = [use for use in Numbering(conn, cluster).uses([handover.login]) if use.site == handover.site]
        sides = ([use for use in uses if use.person_id == id_] for id_ in (handover.person_id, handover.successor_id))
        if any(clash(conn, one, other) for one, other in product(*sides)):
            return str(cluster or handover.cluster)
    return None


def _reverse(conn: Connection, caller: Caller, handover: Handover) -> int | None:
    """Join the person whom a handover added into the other, and return that one's id.

    Return None, and change nothing, if an admin has since joined, forgotten or retired the earlier holder.
    """
    kept, added = sorted([handover.person_id, handover.successor_id])
    left = {
        row.person_id: row for row in conn.execute(select(departures).where(departures.c.person_id.in_([kept, added])))
    }
    comes_back = added not in left
    retired_by_admin = comes_back and kept in left and left[kept].at != handover.at
    if kept == added or retired_by_admin or any(row.how != "retired" for row in left.values()):
        return None

    conn.execute(handovers.delete().filter_by(id=handover.id))
    boundary = {"kind": "user", "site": handover.site, "party_id": handover.person_id, "until": handover.at}
    conn.execute(former_aliases.delete().filter_by(**boundary))
    if comes_back:
        _give_back(conn, kept, json.loads(handover.taken))
    else:
        conn.execute(aliases.delete().filter_by(kind="user", party_id=added))  # their handle
        if kept == handover.person_id:  # they now hold the login until the added person gave it up
            conn.execute(departures.update().filter_by(person_id=kept).values(at=left[added].at))
            conn.execute(handovers.update().filter_by(person_id=added).values(taken=handover.taken))

    move_runs(conn, added, kept)
    for table in THEIRS:
        hand_over(conn, table, added, kept)
    hand_over(conn, handovers, added, kept, "successor_id")
    for table in (aliases, former_aliases):
        conn.execute(table.update().where(table.c.kind != "project").filter_by(party_id=added).values(party_id=kept))
    conn.execute(departures.update().filter_by(into=added).values(into=kept))
    conn.execute(departures.delete().filter_by(person_id=added))
    conn.execute(departures.insert().values(person_id=added, how="joined", at=clock.now(), into=kept))
    what, why = f"person {added} into person {kept}", "their UIDs no longer show them to be two"
    audit.record(conn, caller, "person join", what, why, person_id=kept, site=handover.site)
    return int(kept)


def _give_back(conn: Connection, person_id: int, taken: dict[str, Any]) -> None:
    """Give a person the name, identities, tokens and memberships that a handover took."""
    if conn.execute(departures.delete().filter_by(person_id=person_id)).rowcount:
        conn.execute(aliases.delete().filter_by(kind="user", party_id=person_id))  # their handle
    conn.execute(people.update().filter_by(id=person_id).values(site=taken["site"]))
    former.rename(conn, former.all_ids(conn, person_id), taken["name"])
    conn.execute(former_aliases.delete().filter_by(kind=identities.KIND, party_id=person_id))
    bound = [(identities.KIND, name, site, person_id) for name, site in taken["identities"]]
    bulk.insert_rows(conn, aliases, ["kind", "name", "site", "party_id"], bound, bulk.IGNORE)
    conn.execute(tokens.update().where(tokens.c.id.in_(taken["tokens"])).values(revoked_at=None))
    roles = [(person_id, *membership) for membership in taken["memberships"]]
    bulk.insert_rows(conn, members, ["person_id", "project_id", "role", "set_by"], roles, bulk.IGNORE)
