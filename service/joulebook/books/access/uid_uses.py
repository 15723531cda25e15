"""The UIDs that logins have come with, and which of them can be compared."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import ColumnElement, Connection, func, select

from joulebook.books.access.tables import renumberings, uids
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


class Numbering:
    """One cluster's UIDs. Another cluster may give the same person another UID."""

    def __init__(self, conn: Connection, cluster: str) -> None:
        self._conn, self.cluster = conn, cluster

    def uses(self, logins: Collection[str]) -> list[Use]:
        query = select(uids).where(uids.c.cluster.in_([self.cluster, MUNGE]))
        found = [
            Use(**row._asdict())
            for row in self._conn.execute(query.where(bulk.among(self._conn, uids.c.login, logins)))
        ]
        return [use for use in found if use.cluster != MUNGE or self._credentials_count]

    @cached_property
    def _credentials_count(self) -> bool:
        """Whether credentials have this cluster's UIDs: it is its site's only one, or someone has one UID in both."""
        catalog = load_catalog(self._conn)
        sites = catalog.sites_of(self.cluster)
        if {version.spec.cluster for version in catalog.machines if version.spec.site in sites} == {self.cluster}:
            return True
        shown = uids.alias()
        alike = [shown.c[name] == uids.c[name] for name in ("login", "site", "uid")]
        both = select(uids.c.uid).where(uids.c.cluster == self.cluster, shown.c.cluster == MUNGE, *alike)
        return self._conn.scalar(both.limit(1)) is not None


def clash(conn: Connection, one: Use, other: Use) -> bool:
    """Whether two uses of a login must be two people's: their UIDs differ, and no renumbering lies between them."""
    if one.uid == other.uid:
        return False
    r = renumberings.c
    theirs = r.person_id.is_(None) | r.person_id.in_([one.person_id, other.person_id])
    query = select(r.id).where(theirs, _lies_between(one, other) | _lies_between(other, one))
    if (one.cluster, other.cluster) != (MUNGE, MUNGE):
        query = query.where(r.cluster.in_([one.cluster, other.cluster]))
    return conn.scalar(query.limit(1)) is None


def _lies_between(old: Use, new: Use) -> ColumnElement[bool]:
    """Match the renumberings that came after one use and before another."""
    r = renumberings.c
    # A use on the very day has the new UID if the person is known to have had another before.
    before = select(uids.c.uid).filter_by(person_id=old.person_id, cluster=old.cluster).where(uids.c.first < r.since)
    has_old_uid = before.where(uids.c.uid == old.uid).exists() | ~before.exists()
    return (r.until > old.last) & (r.since <= new.first) & has_old_uid


def expect_new_uid(conn: Connection, person_id: int) -> None:
    """Let a person's next UID on each cluster be theirs too. The old ones are kept, as old logs still have them."""
    latest = select(uids.c.cluster, func.max(uids.c.last).label("last")).filter_by(person_id=person_id)
    for row in conn.execute(latest.group_by(uids.c.cluster)).all():
        after = row.last + 1
        conn.execute(renumberings.insert().values(cluster=row.cluster, person_id=person_id, since=after, until=after))


def credential(person_id: int, site: str, login: str, uid: int) -> Use:
    return Use(person_id, site, login, MUNGE, uid, clock.now(), clock.now())


def of_same_person(conn: Connection, use: Use) -> list[Use]:
    query = select(uids).filter_by(person_id=use.person_id, site=use.site, login=use.login)
    return [Use(**row._asdict()) for row in conn.execute(query)]


def add(conn: Connection, use: Use) -> None:
    bulk.insert_rows(conn, uids, list(vars(use)), [tuple(vars(use).values())], bulk.IGNORE)
