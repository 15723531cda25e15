"""Storing and dropping the UIDs that records bring, and revising the logins whose holders that may change."""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl
from sqlalchemy import ColumnElement, Connection, select

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import departures, handovers, uids
from joulebook.books.access.uid_uses import MUNGE, NO_IMPORT, Use, combined, of_logins
from joulebook.books.intake.jobs.holders import Holders, store_uses

col = pl.col
WHEN = pl.coalesce("submit", "start")
LOGIN_AND_UID = ["site", "user", "uid", "person_id"]
SEVERAL = 2  # so many handovers at once are more likely to be a renumbering
ByLogin = defaultdict[tuple[str, str], list[Use]]


def identify(conn: Connection, cluster: str, rows: pl.DataFrame, import_id: int | None) -> tuple[pl.DataFrame, Holders]:
    """Add the records' `person_id`, by their login, time and UID. Also return what their UIDs have changed."""
    found, holders = parties.identify(conn, "user", rows), Holders(conn, Caller(cluster, "scheduler"), cluster)
    # For a moment, slurmdbd may give 0 as the UID of anyone's job. Root's login never changes hands.
    seen = found.filter(col("uid") > 0).group_by(LOGIN_AND_UID).agg(first=WHEN.min(), last=WHEN.max())
    if seen.is_empty():
        return found, holders
    forgotten = set(conn.scalars(select(departures.c.person_id).filter_by(how="forgotten")))
    new = _by_login(
        Use(r["person_id"], r["site"], r["user"], cluster, r["uid"], r["first"], r["last"], import_id or NO_IMPORT)
        for r in seen.filter(~col("person_id").is_in(forgotten)).sort("first", "user").iter_rows(named=True)
    )
    stored, extended = _by_login(of_logins(conn, set(seen["user"]))), list[Use]()
    owners: dict[Use, tuple[int, int]] = {}
    for login, uses in new.items():
        if _tell_nothing_new(uses, stored[login]):
            extended += [use for use in combined(stored[login] + uses) if use not in stored[login]]
        else:
            owners |= holders.revise(*login, stored[login], uses)
    store_uses(conn, extended)
    if holders.leavers >= SEVERAL:
        holders.notes.insert(0, f"if everyone's UID changed, run: joulebook person renumber {cluster} --on DATE")
    if not owners:
        return found, holders

    claims = [(use.site, use.login, use.uid, use.person_id, *owner) for use, owner in owners.items()]
    claimed = pl.DataFrame(claims, [*LOGIN_AND_UID, "owner", "since"], orient="row")
    claimed = found.join(claimed, on=LOGIN_AND_UID, how="left", maintain_order="left")
    owner = claimed.select(pl.when(WHEN.ge(col("since"))).then("owner")).to_series()
    found = parties.identify(conn, "user", rows) if holders.changed else found
    return found.with_columns(person_id=pl.coalesce(owner, "person_id")), holders


def _by_login(uses: Iterable[Use]) -> ByLogin:
    found: ByLogin = defaultdict(list)
    for use in uses:
        found[use.site, use.login].append(use)
    return found


def _tell_nothing_new(new: list[Use], stored: list[Use]) -> bool:
    """Whether a login has only ever had one UID, or just goes on with its latest. Nearly all logins are so."""
    if len({(use.person_id, use.uid) for use in stored + new}) == 1:
        return True
    use, *others = new
    comparable = [other for other in stored if other.cluster in (use.cluster, MUNGE)]
    same = (use.person_id, use.cluster, use.uid)
    began = min((u.first for u in comparable if (u.person_id, u.cluster, u.uid) == same), default=use.first + 1)
    return not others and began <= use.first and all(u.first < began for u in comparable if u.uid != use.uid)


def drop_uids_of_import(conn: Connection, caller: Caller, cluster: str, import_id: int) -> list[str]:
    return _drop(conn, caller, cluster, uids.c.import_id == import_id)


def drop_uids_of_period(conn: Connection, caller: Caller, cluster: str, start: int, end: int) -> list[str]:
    """Drop the UIDs that the sync or a request gave only with jobs of that time."""
    return _drop(conn, caller, cluster, (uids.c.import_id == NO_IMPORT) & (uids.c.first >= start) & (uids.c.last < end))


def _drop(conn: Connection, caller: Caller, cluster: str, chosen: ColumnElement[bool]) -> list[str]:
    dropped = conn.scalars(uids.delete().filter_by(cluster=cluster).where(chosen).returning(uids.c.login))
    return reconsider(conn, caller, cluster, set(dropped))


def reconsider(conn: Connection, caller: Caller, cluster: str, logins: set[str] | None = None) -> list[str]:
    """Work out again who held these logins, or all that have changed hands. Return a note for each change."""
    passed_on = {(row.site, row.login) for row in conn.execute(select(handovers.c.site, handovers.c.login))}
    logins = {name for _, name in passed_on} if logins is None else logins
    stored, holders = _by_login(of_logins(conn, logins)), Holders(conn, caller, cluster)
    several_uids = {login for login, uses in stored.items() if len({use.uid for use in uses}) > 1}
    for site, name in sorted(passed_on | several_uids):
        if name in logins:
            holders.revise(site, name, stored[site, name], [])
    return holders.notes
