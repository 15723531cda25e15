"""Names that have been given up, such as a leaver's login. Jobs submitted before then stay with the former holder."""

import hmac
import secrets
from collections.abc import Iterable

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access.tables import (
    alias_salt,
    aliases,
    departures,
    former_aliases,
    members,
    people,
    sessions,
    tokens,
    uids,
)
from joulebook.db import bulk
from joulebook.support import clock

f = former_aliases.c
PERSONAL = ["user", "oidc"]  # the kinds of alias that a person has
UID = "uid"  # the kind of a forgotten person's UIDs, which are kept only as digests


def handle(name: str, party_id: int) -> str:
    """The name that a person or project goes by after giving up their own, such as ada~12."""
    return f"{name}~{party_id}"


def digests(conn: Connection, names: Iterable[str]) -> list[str]:
    """The first call stores a salt, so it must be able to write."""
    if (salt := conn.scalar(select(alias_salt.c.salt))) is None:
        conn.execute(alias_salt.insert().values(salt=(salt := secrets.token_hex(32))))
    return [hmac.digest(salt.encode(), name.encode(), "sha256").hex() for name in names]


def holders(conn: Connection, kind: str, names: Iterable[str]) -> pl.DataFrame | None:
    """The former holders of the names, oldest first, or None if there are none.

    The columns are `name`, `site`, `until`, `party_id` and `forgotten`.
    """
    if conn.scalar(select(f.kind).where(f.kind == kind).limit(1)) is None:
        return None
    wanted = pl.DataFrame({"name": names}, {"name": pl.String}).unique()
    wanted = wanted.with_columns(digest=pl.Series(digests(conn, wanted["name"]), dtype=pl.String))
    query = select(f.digest, f.site, f.until, f.party_id, f.name.label("kept"))
    found = bulk.load(conn, query.where(f.kind == kind, bulk.among(conn, f.digest, wanted["digest"])))
    found = found.join(wanted, on="digest").sort("until")
    return found.select("name", "site", "until", "party_id", forgotten=pl.col("kept").is_null()) if len(found) else None


def was_given_up(conn: Connection, kind: str, site: str, name: str) -> bool:
    past = holders(conn, kind, [name])
    return past is not None and site in past["site"]


def give_up(conn: Connection, kinds: list[str], party_id: int, until: int, called: str) -> None:
    """Move a party's aliases of these kinds to the former ones, and give it the alias `called` of the first kind."""
    theirs = aliases.c.kind.in_(kinds), aliases.c.party_id == party_id
    rows = bulk.load(conn, select(aliases).where(*theirs))
    rows = rows.with_columns(digest=pl.Series(digests(conn, rows["name"]), dtype=pl.String), until=until)
    bulk.insert(conn, former_aliases, rows)
    conn.execute(aliases.delete().where(*theirs))
    bulk.insert(conn, aliases, rows.select("site", "party_id", kind=pl.lit(kinds[0]), name=pl.lit(called)).unique())


def retire(conn: Connection, person_id: int, until: int) -> str:
    """Free a person's logins and identities, and end their access and memberships. Return their new name."""
    called = handle(conn.execute(select(people.c.name).filter_by(id=person_id)).scalar_one(), person_id)
    give_up(conn, PERSONAL, person_id, until, called)
    conn.execute(departures.insert().values(person_id=person_id, how="retired", at=until))
    rename(conn, all_ids(conn, person_id), called)
    end_access(conn, person_id)
    conn.execute(members.delete().filter_by(person_id=person_id))
    return called


def keep_digests_of_uids(conn: Connection, person_id: int) -> None:
    """Call this before their UIDs are erased, so that a log that has only UIDs can still be told to be theirs."""
    query = select(uids.c.site, uids.c.uid).where(uids.c.person_id.in_(all_ids(conn, person_id))).distinct()
    rows = bulk.load(conn, query)
    hidden = pl.Series(digests(conn, map(str, rows["uid"])), dtype=pl.String)
    rows = rows.select("site", kind=pl.lit(UID), digest=hidden, until=clock.now(), party_id=person_id)
    bulk.insert_rows(conn, former_aliases, rows.columns, rows.rows() if len(hidden) else [], bulk.IGNORE)


def end_access(conn: Connection, person_id: int) -> None:
    conn.execute(tokens.update().filter_by(person_id=person_id, revoked_at=None).values(revoked_at=clock.now()))
    conn.execute(sessions.delete().filter_by(person_id=person_id))


def rename(conn: Connection, ids: list[int], called: str) -> None:
    conn.execute(people.update().where(people.c.id.in_(ids)).values(name=called))
    conn.execute(tokens.update().where(tokens.c.person_id.in_(ids)).values(name=called))


def all_ids(conn: Connection, person_id: int) -> list[int]:
    """Return a person's id, and the ids of the people who were joined into them."""
    return [person_id, *conn.scalars(select(departures.c.person_id).filter_by(into=person_id))]
