"""Names that have been given up, such as a leaver's login. Jobs submitted before then stay with the former holder."""

import hmac
import secrets
from collections.abc import Iterable

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access.tables import alias_salt, aliases, former_aliases
from joulebook.db import bulk

f = former_aliases.c


def handle(name: str, party_id: int) -> str:
    """The name that a person or project goes by after giving up their own, such as ada~12."""
    return f"{name}~{party_id}"


def digests(conn: Connection, names: Iterable[str]) -> list[str]:
    salt = conn.execute(select(alias_salt.c.salt)).scalar_one().encode()
    return [hmac.digest(salt, name.encode(), "sha256").hex() for name in names]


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
    if conn.scalar(select(alias_salt.c.salt)) is None:
        conn.execute(alias_salt.insert().values(salt=secrets.token_hex(32)))
    theirs = aliases.c.kind.in_(kinds), aliases.c.party_id == party_id
    rows = bulk.load(conn, select(aliases).where(*theirs))
    rows = rows.with_columns(digest=pl.Series(digests(conn, rows["name"]), dtype=pl.String), until=until)
    bulk.insert(conn, former_aliases, rows)
    conn.execute(aliases.delete().where(*theirs))
    bulk.insert(conn, aliases, rows.select("site", "party_id", kind=pl.lit(kinds[0]), name=pl.lit(called)).unique())
