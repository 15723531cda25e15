"""The UIDs that logins have come with, and which of them can be compared."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Row, func, select

from joulebook.books.access.tables import aliases, renumberings, uids
from joulebook.books.catalog.store import load_catalog
from joulebook.db import bulk
from joulebook.support import clock

MUNGE = ""  # as the `cluster` of a UID that a credential has shown
NO_IMPORT = 0  # as the `import_id` of a UID that came from the sync, a request or a credential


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
    import_id: int = NO_IMPORT


def of_logins(conn: Connection, logins: Collection[str]) -> list[Use]:
    return [Use(**row._asdict()) for row in conn.execute(select(uids).where(bulk.among(conn, uids.c.login, logins)))]


def combined(uses: Iterable[Use]) -> list[Use]:
    """Make one of the uses that differ only in their times, and sort them by when they began."""
    found: dict[Use, Use] = {}
    for use in uses:
        same = found.get(key := replace(use, first=0, last=0), use)
        found[key] = replace(use, first=min(use.first, same.first), last=max(use.last, same.last))
    return sorted(found.values(), key=lambda use: (use.first, use.last, use.uid, use.cluster))


class Numbering:
    """What we know of how the clusters number their users. Each cluster may give one person another UID."""

    def __init__(self, conn: Connection) -> None:
        self._conn, self._has_credentials_uids = conn, dict[str, bool]()

    def comparable(self, one: Use, other: Use) -> bool:
        """Whether one person would have the same UID in both."""
        if one.cluster == other.cluster or MUNGE not in (one.cluster, other.cluster):
            return one.cluster == other.cluster
        if (cluster := one.cluster or other.cluster) not in self._has_credentials_uids:
            self._has_credentials_uids[cluster] = self._credentials_count(cluster)
        return self._has_credentials_uids[cluster]

    def _credentials_count(self, cluster: str) -> bool:
        """Whether credentials have this cluster's UIDs: it is its site's only one, or someone has one UID in both."""
        catalog = load_catalog(self._conn)
        sites = catalog.sites_of(cluster)
        if {version.spec.cluster for version in catalog.machines if version.spec.site in sites} == {cluster}:
            return True
        shown = uids.alias()
        alike = [shown.c[name] == uids.c[name] for name in ("login", "site", "uid")]
        both = select(uids.c.uid).where(uids.c.cluster == cluster, shown.c.cluster == MUNGE, *alike)
        return self._conn.scalar(both.limit(1)) is not None

    def renumbered(self, earlier: list[Use], new: Use, person_ids: Collection[int]) -> bool:
        """Whether a renumbering turned the last of the `earlier` UIDs into the `new` one."""
        old = earlier[-1]
        for r in self._renumberings:
            on_their_cluster = r.cluster in (old.cluster, new.cluster) or old.cluster == new.cluster == MUNGE
            theirs = on_their_cluster and (r.person_id is None or r.person_id in person_ids)
            # A UID that first shows on the very day is the new one, unless no other came before it.
            came_before = old.first < (r.since if earlier[0].uid != old.uid else r.until)
            # Whoever went on with their old UID after that day was not renumbered.
            went_on = min(old.last, new.first) >= r.until
            if theirs and came_before and not went_on and r.since <= new.first:
                return True
        return False

    @cached_property
    def _renumberings(self) -> list[Row[*tuple[Any, ...]]]:
        return list(self._conn.execute(select(renumberings)))


def expect_new_uid(conn: Connection, person_id: int) -> None:
    """Let a person's next UID on each cluster be theirs too. The old ones are kept, as old logs still have them."""
    # The next UID of a login that they have lost is its new holder's.
    still_theirs = select(aliases).filter_by(kind="user", party_id=person_id, site=uids.c.site, name=uids.c.login)
    latest = select(uids.c.cluster, func.max(uids.c.last).label("last")).filter_by(person_id=person_id)
    for row in conn.execute(latest.where(still_theirs.exists()).group_by(uids.c.cluster)).all():
        after = row.last + 1
        conn.execute(renumberings.insert().values(cluster=row.cluster, person_id=person_id, since=after, until=after))


def credential(person_id: int, site: str, login: str, uid: int) -> Use:
    return Use(person_id, site, login, MUNGE, uid, clock.now(), clock.now())


def of_same_person(conn: Connection, use: Use) -> list[Use]:
    query = select(uids).filter_by(person_id=use.person_id, site=use.site, login=use.login)
    return [Use(**row._asdict()) for row in conn.execute(query)]


def add(conn: Connection, use: Use) -> None:
    bulk.insert_rows(conn, uids, list(vars(use)), [tuple(vars(use).values())], bulk.IGNORE)
