"""Noticing that a login has passed to someone else, because it comes with another UID."""

import json
from collections import defaultdict
from dataclasses import replace

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access import audit, former, identities, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import aliases, departures, former_aliases, handovers, members, people, tokens, uids
from joulebook.books.access.uid_uses import NO_IMPORT, Numbering, Use, clash
from joulebook.db import bulk
from joulebook.support import clock

col = pl.col
LOGIN_AND_UID = ["site", "user", "uid", "person_id"]
SEVERAL = 2  # so many handovers at once are more likely to be a renumbering


def tell_apart(
    conn: Connection, cluster: str, rows: pl.DataFrame, import_id: int | None
) -> tuple[pl.DataFrame, list[str]]:
    """Correct the `person_id` that records were given by their login, where their `uid` shows it to be another's.

    Also return a note for each login that has changed hands.
    """
    when = pl.coalesce("submit", "start")
    # For a moment, slurmdbd may give 0 as the UID of anyone's job. Root's login never changes hands.
    named = rows.filter(col("uid") > 0)
    seen = named.group_by(LOGIN_AND_UID).agg(first=when.min(), last=when.max()).sort("first", "uid")
    if seen.is_empty():
        return rows, []
    known = defaultdict[tuple[str, str], list[Use]](list)
    for stored in Numbering(conn, cluster).uses(set(seen["user"])):
        known[stored.site, stored.login].append(stored)
    forgotten = set(conn.scalars(select(departures.c.person_id).filter_by(how="forgotten")))
    seen = seen.filter(~col("person_id").is_in(forgotten))
    seen = seen.with_columns(last_holder=col("person_id").last().over("site", "user", "uid"))

    moved, changed, notes = [], {}, list[str]()
    for row in seen.iter_rows(named=True):
        times = row["first"], row["last"]
        use = Use(row["person_id"], row["site"], row["user"], cluster, row["uid"], *times, import_id or NO_IMPORT)
        earlier = known[use.site, use.login]
        if _may_be_predecessors(conn, use, earlier):
            continue
        use = replace(use, person_id=_owner(conn, use, earlier, row["last_holder"], notes))
        if use.person_id != row["person_id"]:
            moved.append(row | {"owner": use.person_id})
        same = next((u for u in earlier if replace(u, first=use.first, last=use.last) == use), None)
        if same:
            earlier.remove(same)
            use = replace(use, first=min(use.first, same.first), last=max(use.last, same.last))
        earlier.append(use)
        if use != same:
            changed[use.person_id, use.site, use.login, use.uid] = use
    if changed:
        bulk.upsert(conn, uids, pl.DataFrame(list(changed.values())), "excluded.{0}")
    if moved:
        owners = pl.DataFrame(moved).select(*LOGIN_AND_UID, "owner")
        rows = rows.join(owners, on=LOGIN_AND_UID, how="left", maintain_order="left")
        rows = rows.with_columns(person_id=pl.coalesce("owner", "person_id")).drop("owner")
    return rows, notes


def _may_be_predecessors(conn: Connection, use: Use, earlier: list[Use]) -> bool:
    """Whether a login has changed hands on another cluster, while on this one it still has the earlier holder's UID.

    If that UID were stored as the newcomer's, their own would later retire them.
    """
    owners = {u.person_id for u in earlier if u.uid == use.uid}
    if not owners or any(u.person_id == use.person_id for u in earlier):
        return False
    passed_on = select(handovers.c.id).filter_by(successor_id=use.person_id).where(handovers.c.person_id.in_(owners))
    return conn.scalar(passed_on.limit(1)) is not None


def _owner(conn: Connection, use: Use, earlier: list[Use], last_holder: int, notes: list[str]) -> int:
    """Find whose a login and UID are, and make a new person if the login's holder has another UID.

    `last_holder` had the login when the log's last job with this UID was submitted.
    """

    def clashing(person_id: int) -> list[Use]:
        return [u for u in earlier if u.person_id == person_id and clash(conn, u, replace(use, person_id=person_id))]

    owners = [u.person_id for u in earlier if u.uid == use.uid]
    if use.person_id in owners or not clashing(use.person_id):
        return use.person_id
    if owners:  # they submitted a job while the login was another's
        return owners[-1]
    if not clashing(last_holder):  # the newcomer used this cluster before the one that showed the handover
        return last_holder
    # An earlier row of the same log may have changed who held the login then.
    asked = pl.DataFrame({"site": [use.site], "user": [use.login], "start": [use.first]})
    holder: int = parties.identify(conn, "user", asked)["person_id"].item()
    theirs = clashing(holder)
    return _hand_over(conn, use, holder, theirs, notes) if theirs else holder


def _hand_over(conn: Connection, use: Use, holder: int, theirs: list[Use], notes: list[str]) -> int:
    """Add the person who had the login before or after its holder, and return their id."""
    first, last, taken = min(u.first for u in theirs), max(u.last for u in theirs), _belongings(conn, holder)
    if use.last > last:
        leaver, at = holder, max(use.first, last + 1)
        owner = successor = _add_successor(conn, holder, use, at)
    else:
        # The holder's other records start at `first`, so the login had passed to them by then.
        successor, taken = holder, "{}"
        owner = leaver = _add_leaver(conn, use, at := first)
    where = {"login": use.login, "site": use.site, "cluster": use.cluster}
    conn.execute(handovers.insert().values(**where, person_id=leaver, successor_id=successor, at=at, taken=taken))
    called = parties.names(conn, "user", [leaver])[leaver]
    what = f"person {leaver}, at {clock.iso(at)}"
    caller = Caller(use.cluster, "scheduler", site=use.site)
    audit.record(conn, caller, "person retire", what, "their login came with another UID", person_id=leaver)
    notes.append(
        f"the login {use.login} has another UID from {clock.iso(at)}, so its earlier holder is now {called}; "
        f"if they are one person, run: joulebook person join {use.site}/{use.login} {called}"
    )
    if len(notes) == SEVERAL:
        notes.insert(0, f"if everyone's UID changed, run: joulebook person renumber {use.cluster} --on DATE")
    return owner


def _belongings(conn: Connection, person_id: int) -> str:
    """Return, as JSON, what a person loses with their login."""
    person = conn.execute(select(people).filter_by(id=person_id)).one()
    bound = select(aliases.c.name, aliases.c.site).filter_by(kind=identities.KIND, party_id=person_id)
    roles = select(members.c.project_id, members.c.role, members.c.set_by).filter_by(person_id=person_id)
    return json.dumps(
        {
            "name": person.name,
            "site": person.site,
            "identities": [tuple(row) for row in conn.execute(bound)],
            "memberships": [tuple(row) for row in conn.execute(roles)],
            "tokens": conn.scalars(select(tokens.c.id).filter_by(person_id=person_id, revoked_at=None)).all(),
        }
    )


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
