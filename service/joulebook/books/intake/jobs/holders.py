"""Making the people who have held a login, and their runs, agree with the UIDs that the login has come with."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise

import polars as pl
from sqlalchemy import Connection

from joulebook.books.access import audit, parties, tables
from joulebook.books.access.caller import Caller
from joulebook.books.access.logins import Belongings, Login, Turn
from joulebook.books.access.tables import aliases, departures, former_aliases, uids
from joulebook.books.access.uid_uses import Numbering, Use, combined
from joulebook.books.access.uids import Held, holdings
from joulebook.books.intake.jobs.moves import hand_over, move_runs
from joulebook.books.ledger.tables import caps, holds
from joulebook.core.accounting.units import ALWAYS, FOREVER
from joulebook.db import bulk
from joulebook.support import clock

THEIRS = [tables.audit, tables.sessions, tables.renumberings, tables.tokens, tables.members, tables.handovers]
THEIRS += [uids, caps, holds]


@dataclass
class Holders:
    """Revises logins within one transaction, and gathers what came of that."""

    conn: Connection
    caller: Caller
    cluster: str  # whose UIDs have changed
    notes: list[str] = field(default_factory=list)
    leavers: int = 0
    changed: bool = False

    def __post_init__(self) -> None:
        self._numbering = Numbering(self.conn)

    def revise(self, site: str, name: str, stored: list[Use], new: list[Use]) -> dict[Use, tuple[int, int]]:
        """Store a login's `new` uses, and work out its holders afresh.

        A job belongs to whoever held the login when it was submitted, unless its UID had been superseded by then. So
        return for each new use its owner, and the time from which its jobs are theirs whoever holds the login.
        """
        login, owners = Login(self.conn, site, name), {}
        eras = login.eras()

        def era_of(use: Use) -> list[Turn] | None:
            theirs = [era for era in eras if any(turn.person_id == use.person_id for turn in era)]
            return next((era for era in theirs if use.first < era[-1].until), theirs[-1] if theirs else None)

        def with_owner(use: Use) -> Use:
            """A leaver whom an admin retired may still submit a job, when the login has another UID already."""
            comparable = combined(other for other in stored if self._numbering.comparable(other, use))
            in_era = {other.uid for other in comparable if era_of(other) is era_of(use)}
            had_it = [other.person_id for other in comparable if other.uid == use.uid]
            return replace(use, person_id=had_it[-1]) if had_it and in_era and use.uid not in in_era else use

        owned = {use: with_owner(use) for use in new}
        for era in eras:
            known, added = [u for u in stored if era_of(u) is era], [u for u in new if era_of(owned[u]) is era]
            held = holdings(self._numbering, [*known, *(owned[use] for use in added)])
            people = self._people(login, era, held, known)
            turns = _turns(era, held, people)
            self._store_uses(known, added, held, people)
            if turns != era:
                self._change(login, era, turns, held, known)
            for use in added:
                holding = held[use.cluster, use.uid]
                is_outside = owned[use] != use or use.first < turns[holding.holder].since
                owners[use] = people[holding.holder], ALWAYS if is_outside else holding.superseded_at
        return owners

    def _people(self, login: Login, era: list[Turn], held: Held, known: list[Use]) -> list[int]:
        """Find the person for each holder. Someone whose UIDs turn out to be two holders' stays the earlier one."""
        turns_of = Counter(turn.person_id for turn in login.turns)  # only an admin's join gives someone several
        without_uids = {turn.person_id for turn in era} - {use.person_id for use in known}
        people: list[int] = []
        for holder in range(max((holding.holder for holding in held.values()), default=0) + 1):
            owners = {use.person_id for use in known if held[use.cluster, use.uid].holder == holder}
            free = [id_ for id_ in owners if id_ not in people or turns_of[id_] > 1] or without_uids - set(people)
            first_choice = sorted(free, key=lambda id_: (len(free) > 1 and not login.other_sites_of(id_), id_))
            people.append(first_choice[0] if first_choice else login.add_person())
        return people

    def _store_uses(self, known: list[Use], added: list[Use], held: Held, people: list[int]) -> None:
        uses = combined(replace(u, person_id=people[held[u.cluster, u.uid].holder]) for u in [*known, *added])
        for use in set(known) - set(uses):
            self.conn.execute(uids.delete().filter_by(**vars(use)))
        store_uses(self.conn, [use for use in uses if use not in known])

    def _change(self, login: Login, old: list[Turn], new: list[Turn], held: Held, known: list[Use]) -> None:
        """Replace an era's turns."""
        self.changed, holder, staying = True, new[-1].person_id, {turn.person_id for turn in new}
        lost = {turn.person_id: login.lost_by(turn.person_id) for turn in old}
        is_open = old[-1].until == FOREVER
        if passes := is_open and old[-1].person_id != holder:
            lost[old[-1].person_id] = login.take_from(old[-1].person_id)
        elif is_open:
            lost[holder] = Belongings()
        self._move_runs(login, old, new, held, known)

        # Whoever has no turn any more is joined into the holder of their UIDs, or else into whoever has their time.
        heirs = {was.person_id: next(turn.person_id for turn in new if was.since < turn.until) for was in old}
        proven = {use.person_id: new[held[use.cluster, use.uid].holder].person_id for use in known}
        elsewhere = {turn.person_id for turn in login.turns if turn not in old}
        joins = {
            gone: heir
            for gone, heir in (heirs | proven).items()
            if gone not in staying and (gone in proven or not (gone in elsewhere or login.other_sites_of(gone)))
        }
        # Access was given to the holder of a UID, so it passes on only with that UID.
        for gone in joins.keys() & proven.keys():
            lost[joins[gone]] = lost.get(joins[gone], Belongings()) + lost[gone]
        regained = lost.pop(holder, Belongings()) if is_open else Belongings()
        login.store(old, new, lost, self.cluster)
        if passes:
            login.give_to(holder, regained)
        for gone, heir in joins.items():
            self._join(login, gone, heir, gone in proven or not lost[gone].tokens)
        if regained != Belongings():
            regained.give_to(self.conn, holder)
        for turn, successor in pairwise(new):
            if turn.person_id not in {successor.person_id, *(earlier.person_id for earlier in old[:-1])}:
                self._tell_of_leaver(login, turn)

    def _move_runs(self, login: Login, old: list[Turn], new: list[Turn], held: Held, known: list[Use]) -> None:
        """Give each run to the person whom a new import would give it to."""
        for person_id in dict.fromkeys(turn.person_id for turn in old):
            if login.site in login.other_sites_of(person_id):  # a run does not say under which login it came
                continue
            theirs = {(u.cluster, held[u.cluster, u.uid]) for u in known if u.person_id == person_id}
            late = [(cluster, h) for cluster, h in theirs if h.superseded_at <= h.last]
            for cluster, h in late:
                if (owner := new[h.holder].person_id) != person_id:
                    move_runs(self.conn, person_id, owner, login.site, h.superseded_at, h.last + 1, cluster=cluster)
            spared = tuple((cluster, h.superseded_at, h.last) for cluster, h in late)
            spans = [(t.since, t.until) for t in old if t.person_id == person_id]
            spans += [(h.first, h.last + 1) for _, h in theirs]
            for turn in new:
                if turn.person_id != person_id and any(a < turn.until and turn.since < b for a, b in spans):
                    move_runs(self.conn, person_id, turn.person_id, login.site, turn.since, turn.until, spared=spared)

    def _join(self, login: Login, gone: int, heir: int, keeps_tokens: bool) -> None:
        conn = self.conn
        move_runs(conn, gone, heir)
        for table in THEIRS:
            hand_over(conn, table, gone, heir)
        hand_over(conn, tables.handovers, gone, heir, "successor_id")
        if conn.execute(departures.delete().filter_by(person_id=gone)).rowcount:
            conn.execute(aliases.delete().filter_by(kind="user", party_id=gone))  # their handle
        for table in (aliases, former_aliases):
            conn.execute(table.update().where(table.c.kind != "project").filter_by(party_id=gone).values(party_id=heir))
        conn.execute(departures.update().filter_by(into=gone).values(into=heir))
        conn.execute(departures.insert().values(person_id=gone, how="joined", at=clock.now(), into=heir))
        what, why = f"person {gone} into person {heir}", "their UIDs no longer show them to be two"
        audit.record(conn, self.caller, "person join", what, why, person_id=heir, site=login.site)
        note = f"{parties.names(conn, 'user', [heir])[heir]} had been taken for two people because of a UID"
        revoked = "" if keeps_tokens else "; the tokens that were made under the undone UID are revoked"
        self.notes.append(f"{note}, and is one again{revoked}")

    def _tell_of_leaver(self, login: Login, turn: Turn) -> None:
        leaver, at = turn.person_id, clock.iso(turn.until)
        called = parties.names(self.conn, "user", [leaver])[leaver]
        what, why = f"person {leaver}, at {at}", "their login came with another UID"
        audit.record(self.conn, replace(self.caller, site=login.site), "person retire", what, why, person_id=leaver)
        self.leavers += 1
        self.notes.append(
            f"the login {login.name} has another UID from {at}, so its earlier holder is now {called}; "
            f"if they are one person, run: joulebook person join {login.site}/{login.name} {called}"
        )


def _turns(era: list[Turn], held: Held, people: list[int]) -> list[Turn]:
    """Each holder's turn begins with their first job. It stays within the era, and lasts at least an instant."""
    starts = [era[0].since]
    for holder in range(1, len(people)):
        first = min(holding.first for holding in held.values() if holding.holder == holder)
        starts.append(min(max(first, starts[-1] + 1), era[-1].until - len(people) + holder))
    return [Turn(id_, *span) for id_, span in zip(people, pairwise([*starts, era[-1].until]), strict=True)]


def store_uses(conn: Connection, uses: list[Use]) -> None:
    if uses:
        bulk.upsert(conn, uids, pl.DataFrame(uses), "excluded.{0}")
