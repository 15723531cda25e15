"""Noticing that a login has passed to someone else, because it comes with another UID."""

from dataclasses import dataclass, replace

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access import audit, former, identities, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import aliases, departures, former_aliases, people, uids
from joulebook.db import bulk
from joulebook.support import clock

col = pl.col
MUNGE = ""  # as the `cluster` of a UID that only a credential has shown
LOGIN_AND_UID = ["site", "user", "uid", "person_id"]


@dataclass(frozen=True)
class Use:
    """A row of `uids`."""

    person_id: int
    site: str
    login: str
    cluster: str
    uid: int
    first: int
    last: int


def tell_apart(conn: Connection, cluster: str, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Correct the `person_id` that records were given by their login, where their `uid` shows it to be another's.

    Also return a note for each login that has changed hands.
    """
    when = pl.coalesce("submit", "start")
    # For a moment, slurmdbd may give 0 as the UID of anyone's job. Root's login never changes hands.
    named = rows.filter(col("uid") > 0)
    seen = named.group_by(LOGIN_AND_UID).agg(first=when.min(), last=when.max()).sort("first", "uid")
    if seen.is_empty():
        return rows, []
    known: dict[tuple[str, str], list[Use]] = {}
    query = select(uids).where(uids.c.cluster.in_([cluster, MUNGE]), bulk.among(conn, uids.c.login, seen["user"]))
    for stored in conn.execute(query):
        known.setdefault((stored.site, stored.login), []).append(Use(**stored._asdict()))
    forgotten = set(conn.scalars(select(departures.c.person_id).filter_by(how="forgotten")))

    moved, changed, notes = [], [], list[str]()
    for row in seen.filter(~col("person_id").is_in(forgotten)).iter_rows(named=True):
        use = Use(row["person_id"], row["site"], row["user"], cluster, row["uid"], row["first"], row["last"])
        earlier = known.setdefault((use.site, use.login), [])
        use = replace(use, person_id=_owner(conn, use, earlier, notes))
        if use.person_id != row["person_id"]:
            moved.append(row | {"owner": use.person_id})
        same = next((u for u in earlier if replace(u, first=use.first, last=use.last) == use), None)
        if same:
            earlier.remove(same)
            use = replace(use, first=min(use.first, same.first), last=max(use.last, same.last))
        earlier.append(use)
        changed += [use] * (use != same)
    if changed:
        bulk.upsert(conn, uids, pl.DataFrame(changed), "excluded.{0}")
    if moved:
        owners = pl.DataFrame(moved).select(*LOGIN_AND_UID, "owner")
        rows = rows.join(owners, on=LOGIN_AND_UID, how="left", maintain_order="left")
        rows = rows.with_columns(person_id=pl.coalesce("owner", "person_id")).drop("owner")
    return rows, notes


def _owner(conn: Connection, use: Use, earlier: list[Use], notes: list[str]) -> int:
    """Find whose a login and UID are, and make a new person if the login's holder has another UID."""
    owners = [u.person_id for u in earlier if u.uid == use.uid]
    if use.person_id in owners or all(u.person_id != use.person_id for u in earlier):
        return use.person_id
    if owners:  # they submitted a job while the login was another's
        return owners[-1]
    # An earlier row of the same log may have changed who held the login then.
    asked = pl.DataFrame({"site": [use.site], "user": [use.login], "start": [use.first]})
    holder: int = parties.identify(conn, "user", asked)["person_id"].item()
    theirs = [u for u in earlier if u.person_id == holder]
    first, last = min((u.first for u in theirs), default=use.first), max((u.last for u in theirs), default=use.first)
    if use.last > last:
        leaver, at = holder, max(use.first, last + 1)
        owner = _add_successor(conn, holder, use, at)
    else:
        # The holder's other records start at `first`, so the login had passed to them by then.
        owner = leaver = _add_leaver(conn, use, at := first)
    called = parties.names(conn, "user", [leaver])[leaver]
    what = f"person {leaver}, at {clock.iso(at)}"
    caller = Caller(use.cluster, "scheduler", site=use.site)
    audit.record(conn, caller, "person retire", what, "their login came with another UID", person_id=leaver)
    notes.append(
        f"the login {use.login} has another UID from {clock.iso(at)}, so its earlier holder is now {called}; "
        f"if they are one person, run: joulebook person join {use.site}/{use.login} {called}"
    )
    return owner


def _add_successor(conn: Connection, holder: int, use: Use, at: int) -> int:
    """End the holder's time with the login. Return a new person, who has it for the rest of that time."""
    f = former_aliases.c
    (digest,) = former.digests(conn, [use.login])
    had = (f.kind == "user", f.digest == digest, f.site == use.site, f.party_id == holder, f.until > use.first)
    until = conn.scalar(select(f.until).where(*had).order_by(f.until).limit(1))
    if until is None:
        _take_login(conn, holder, use, at)
        return parties.holder_now(conn, "user", use.site, use.login)
    if at < until:
        conn.execute(former_aliases.update().where(*had, f.until == until).values(until=at))
    return _add_leaver(conn, use, until)


def _take_login(conn: Connection, person_id: int, use: Use, at: int) -> None:
    """Retire a person, unless they have another login."""
    theirs = select(aliases.c.site, aliases.c.name).filter_by(kind="user", party_id=person_id)
    other = next((row for row in conn.execute(theirs) if (row.site, row.name) != (use.site, use.login)), None)
    if other is None:
        former.retire(conn, person_id, at)
        return
    conn.execute(aliases.delete().filter_by(kind="user", site=use.site, name=use.login))
    conn.execute(aliases.delete().filter_by(kind=identities.KIND, site=use.site, party_id=person_id))
    _add_former_login(conn, person_id, use, at)
    conn.execute(people.update().filter_by(id=person_id, site=use.site, name=use.login).values(**other._asdict()))
    former.end_access(conn, person_id)  # a token may have been made for the newcomer


def _add_leaver(conn: Connection, use: Use, until: int) -> int:
    person_id: int = conn.execute(
        people.insert().values(site=use.site, name=use.login).returning(people.c.id)
    ).scalar_one()
    called = former.handle(use.login, person_id)
    conn.execute(people.update().filter_by(id=person_id).values(name=called))
    conn.execute(aliases.insert().values(kind="user", site=use.site, name=called, party_id=person_id))
    conn.execute(departures.insert().values(person_id=person_id, how="retired", at=until))
    _add_former_login(conn, person_id, use, until)
    return person_id


def _add_former_login(conn: Connection, person_id: int, use: Use, until: int) -> None:
    (digest,) = former.digests(conn, [use.login])
    row = {"kind": "user", "digest": digest, "site": use.site, "until": until, "party_id": person_id, "name": use.login}
    bulk.insert_rows(conn, former_aliases, list(row), [tuple(row.values())], bulk.IGNORE)


def known(conn: Connection, person_id: int, site: str, login: str) -> set[int]:
    return set(conn.scalars(select(uids.c.uid).filter_by(person_id=person_id, site=site, login=login)))


def note_credential(conn: Connection, person_id: int, site: str, login: str, uid: int) -> None:
    row = vars(Use(person_id, site, login, MUNGE, uid, clock.now(), clock.now()))
    bulk.insert_rows(conn, uids, list(row), [tuple(row.values())], bulk.IGNORE)
