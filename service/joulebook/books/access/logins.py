"""Who held a login when, and passing it from one person to another."""

import json
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any, Self

from sqlalchemy import Connection, select

from joulebook.books.access import former, identities
from joulebook.books.access.tables import aliases, departures, former_aliases, handovers, members, people, tokens
from joulebook.core.accounting.units import ALWAYS, FOREVER
from joulebook.db import bulk
from joulebook.support import clock

f = former_aliases.c


@dataclass(frozen=True)
class Turn:
    """A time in which one person held a login. The present holder has it until FOREVER."""

    person_id: int
    since: int
    until: int


@dataclass(frozen=True)
class Belongings:
    """What a person loses with their login, and gets back with it."""

    name: str | None = None
    site: str | None = None
    identities: list[Any] = field(default_factory=list)
    memberships: list[Any] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, conn: Connection, person_id: int) -> Self:
        person = conn.execute(select(people).filter_by(id=person_id)).one()
        bound = select(aliases.c.name, aliases.c.site).filter_by(kind=identities.KIND, party_id=person_id)
        roles = select(members.c.project_id, members.c.role, members.c.set_by).filter_by(person_id=person_id)
        live = select(tokens.c.id).filter_by(person_id=person_id, revoked_at=None)
        rows = ([tuple(row) for row in conn.execute(query)] for query in (bound, roles))
        return cls(person.name, person.site, next(rows), next(rows), list(conn.scalars(live)))

    def __add__(self, other: Self) -> "Belongings":
        lists = self.identities + other.identities, self.memberships + other.memberships, self.tokens + other.tokens
        return Belongings(self.name, self.site, *lists)

    def give_to(self, conn: Connection, person_id: int) -> None:
        conn.execute(former_aliases.delete().filter_by(kind=identities.KIND, party_id=person_id))
        bound = [(identities.KIND, name, site, person_id) for name, site in self.identities]
        bulk.insert_rows(conn, aliases, ["kind", "name", "site", "party_id"], bound, bulk.IGNORE)
        conn.execute(tokens.update().where(tokens.c.id.in_(self.tokens)).values(revoked_at=None))
        roles = [(person_id, *membership) for membership in self.memberships]
        bulk.insert_rows(conn, members, ["person_id", "project_id", "role", "set_by"], roles, bulk.IGNORE)


class Login:
    """A login at a site, with its `turns` as they were stored when this was made."""

    def __init__(self, conn: Connection, site: str, name: str) -> None:
        self._conn, self.site, self.name = conn, site, name
        (digest,) = former.digests(conn, [name])
        self._former = {"kind": "user", "site": site, "digest": digest}
        self._present = {"kind": "user", "site": site, "name": name}
        past = conn.execute(select(f.party_id, f.until).filter_by(**self._former).order_by(f.until))
        present = conn.scalars(select(aliases.c.party_id).filter_by(**self._present))
        self.turns: list[Turn] = []
        for person_id, until in [*past, *((holder, FOREVER) for holder in present)]:
            self.turns.append(Turn(person_id, self.turns[-1].until if self.turns else ALWAYS, until))
        self._handovers = conn.execute(select(handovers).filter_by(site=site, login=name)).all()

    def eras(self) -> list[list[Turn]]:
        """Split the turns wherever an admin ended one. Within an era, only UIDs say when the login changed hands."""
        eras = [[turn] for turn in self.turns[:1]]
        for before, turn in pairwise(self.turns):
            if before.person_id != turn.person_id and not self._ended_by_uid(before):
                eras.append([])
            eras[-1].append(turn)
        return eras

    def _ended_by_uid(self, turn: Turn) -> bool:
        if not any((row.person_id, row.at) == (turn.person_id, turn.until) for row in self._handovers):
            return False
        # Someone who had another login too may have been retired by an admin since.
        left_at = self._conn.scalar(select(departures.c.at).filter_by(person_id=turn.person_id))
        lost_a_login = select(handovers.c.id).filter_by(person_id=turn.person_id, at=left_at)
        return left_at in (None, turn.until) or self._conn.scalar(lost_a_login.limit(1)) is not None

    def lost_by(self, person_id: int) -> Belongings:
        taken = [row.taken for row in self._handovers if row.person_id == person_id]
        return Belongings(**json.loads(max(taken, key=len, default="{}")))

    def other_sites_of(self, person_id: int) -> set[str]:
        """Return the sites at which a person has or had another login."""
        past = select(f.site, f.name).filter_by(kind="user", party_id=person_id)
        present = select(aliases.c.site, aliases.c.name).filter_by(kind="user", party_id=person_id)
        has_left = self._conn.scalar(select(departures.c.how).filter_by(person_id=person_id))
        rows = self._conn.execute(past if has_left else past.union(present))  # a leaver's alias is only their handle
        return {row.site for row in rows if (row.site, row.name) != (self.site, self.name)}

    def add_person(self) -> int:
        """Add someone who does not hold the login, so they count as retired until they are given it."""
        conn = self._conn
        added = people.insert().values(site=self.site, name=self.name).returning(people.c.id)
        person_id: int = conn.execute(added).scalar_one()
        called = former.handle(self.name, person_id)
        conn.execute(people.update().filter_by(id=person_id).values(name=called))
        conn.execute(aliases.insert().values(kind="user", site=self.site, name=called, party_id=person_id))
        conn.execute(departures.insert().values(person_id=person_id, how="retired", at=FOREVER))
        return person_id

    def take_from(self, person_id: int) -> Belongings:
        """Retire the present holder, unless they have another login. `store` must then say when their turn ended."""
        conn, lost = self._conn, Belongings.of(self._conn, person_id)
        theirs = select(aliases.c.site, aliases.c.name).filter_by(kind="user", party_id=person_id)
        other = next((row for row in conn.execute(theirs).all() if tuple(row) != (self.site, self.name)), None)
        if other is None:
            former.retire(conn, person_id, FOREVER)
            return lost
        conn.execute(aliases.delete().filter_by(**self._present))
        conn.execute(aliases.delete().filter_by(kind=identities.KIND, site=self.site, party_id=person_id))
        conn.execute(people.update().filter_by(id=person_id, site=self.site, name=self.name).values(**other._asdict()))
        former.end_access(conn, person_id)  # a token may have been made for the newcomer
        return lost

    def give_to(self, person_id: int, lost: Belongings) -> None:
        conn = self._conn
        if conn.execute(departures.delete().filter_by(person_id=person_id)).rowcount:
            conn.execute(aliases.delete().filter_by(kind="user", party_id=person_id))  # their handle
        conn.execute(aliases.insert().values(**self._present, party_id=person_id))
        theirs = select(aliases).filter_by(kind="user", party_id=person_id, site=lost.site, name=lost.name)
        site, name = (lost.site, lost.name) if conn.execute(theirs).first() else (self.site, self.name)
        conn.execute(people.update().filter_by(id=person_id).values(site=site))
        former.rename(conn, former.all_ids(conn, person_id), str(name))

    def store(self, old: list[Turn], new: list[Turn], lost: dict[int, Belongings], cluster: str) -> None:
        """Replace the past turns of an era. `lost` has what the leavers would get back."""
        conn, ends = self._conn, [turn.until for turn in old]
        conn.execute(former_aliases.delete().filter_by(**self._former).where(f.until.in_(ends)))
        where = {"site": self.site, "login": self.name}
        conn.execute(handovers.delete().filter_by(**where).where(handovers.c.at.in_(ends)))
        for turn, successor in pairwise(new):
            taken = json.dumps(asdict(lost.get(turn.person_id, Belongings())))
            who = {"person_id": turn.person_id, "successor_id": successor.person_id}
            conn.execute(handovers.insert().values(**where, **who, cluster=cluster, at=turn.until, taken=taken))
        past = [turn for turn in new if turn.until < FOREVER]
        for turn in past:
            held = {"name": self.name, "party_id": turn.person_id, "until": turn.until}
            conn.execute(former_aliases.insert().values(**self._former, **held))
        without_turn = {turn.person_id for turn in old} - {turn.person_id for turn in new}
        ended = dict.fromkeys(without_turn, clock.now()) | {turn.person_id: turn.until for turn in past}
        for person_id, until in ended.items():
            left = departures.update().filter_by(person_id=person_id).where(departures.c.at.in_([*ends, FOREVER]))
            conn.execute(left.values(at=until))
            conn.execute(former_aliases.update().filter_by(party_id=person_id, until=FOREVER).values(until=until))
