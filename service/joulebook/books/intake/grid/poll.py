"""Polling the feeds. No transaction is open while a provider is being asked."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel
from sqlalchemy import select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid import spans
from joulebook.books.facts.grid.series import Signal, load
from joulebook.books.facts.grid.spans import Span
from joulebook.books.facts.grid.tables import grid_values
from joulebook.books.intake.grid import plan
from joulebook.books.intake.grid.feeds import Feed, Key, load_feeds, row_of
from joulebook.books.intake.grid.http import Http, ProviderError, Withheld
from joulebook.books.intake.grid.providers.base import Point
from joulebook.books.intake.grid.store import news, store
from joulebook.books.intake.grid.tables import feeds
from joulebook.books.settlement.settle import settle
from joulebook.core.accounting.specs import Zone
from joulebook.core.accounting.units import DAY, FOREVER, HOUR, SECOND
from joulebook.db.database import Database
from joulebook.files.outcome import Outcome
from joulebook.support import clock
from joulebook.support.errors import Invalid, NotFound
from joulebook.support.fields import Day

MINUTE = 60 * SECOND
LEASE = 10 * MINUTE  # after this, we assume that the polling process has died
LONGEST_BACK_OFF = HOUR
ASK_AGAIN = 7 * DAY  # for gaps that the provider could not fill
PATIENCE = 3  # after this many failed polls in a row, an old period that fails is skipped
SERVICE = Caller("service", "admin")


class FetchRequest(BaseModel, extra="forbid"):
    """`since` fetches everything from that day again, not only the gaps."""

    zone: Zone | None = None
    since: Day | None = None


class Fetched(TypedDict):
    """`left_before` is set if the provider's rate limit left older periods for another poll."""

    zone: str
    signal: Signal
    provider: str
    stored: int
    left_before: str | None
    error: str | None
    notes: list[str]


@operation()
def fetch_now(db: Database, caller: Caller, request: FetchRequest) -> list[Fetched]:
    """Poll the feeds whether or not they are due, and post the corrections."""
    with db.read() as conn:
        zones = {version.spec.zone for version in load_catalog(conn).sites if caller.site in (None, version.name)}
        keys = [key for key in load_feeds(conn) if key[0] in zones and request.zone in (None, key[0])]
    if request.zone and not keys:
        raise NotFound(f"the site file has no [[feed]] for {request.zone}")
    again = plan.midnight(request.since) if request.since else FOREVER
    fetched = [poll.run(again) for key in keys if (poll := claim(db, key, even_if_early=True))]
    settle(db)
    return fetched


def due(db: Database) -> list[Key]:
    with db.read() as conn:
        return [(row.zone, row.signal) for row in conn.execute(select(feeds).where(feeds.c.due <= clock.now()))]


def claim(db: Database, key: Key, even_if_early: bool = False) -> "Poll | None":
    """Take a feed that is due. If several processes try at once, only one gets it."""
    now = clock.now()
    taken = feeds.update().where(row_of(key), feeds.c.due <= (FOREVER if even_if_early else now))
    with db.append() as conn:
        row = conn.execute(taken.values(due=now + LEASE).returning(feeds)).first()
    return Poll(db, row) if row else None


class Poll:
    def __init__(self, db: Database, row: Any) -> None:
        self._db, self._row, self._now = db, row, clock.now()
        self._feed, self._signal = Feed.model_validate_json(row.spec), row.signal
        self._provider = self._feed.open()
        self._http = Http(self._feed.url or self._provider.url, row.zone)
        self._outcome = Outcome()
        self._skipped: list[tuple[Span, str]] = []  # newest first, each with the reason
        self._recent = plan.recent(self._feed, row.signal, self._now)
        expired = row.asked_since + ASK_AGAIN <= self._now
        self._asked: list[Span] = [] if expired else list(map(tuple, json.loads(row.asked)))
        self._redo: list[Span] = list(map(tuple, json.loads(row.redo)))
        self._asked_since = self._now if expired else row.asked_since

    def run(self, again: int = FOREVER, go_on: Callable[[], bool] = lambda: True) -> Fetched:
        """Fetch the recent values, then any gaps and everything from `again` on, newest first."""
        left, error = None, None
        if self._signal != "forecast":
            self._redo.append((again, self._recent[0]))
        if self._row.not_before > self._now:
            error = f"{self._provider.source} has asked us to wait until {clock.iso(self._row.not_before)}"
            self._save(due=self._row.not_before)
        else:
            try:
                left = self._fetch_all(again, go_on)
            except (ProviderError, Invalid) as failure:
                error = self._failed(failure)
            else:
                self._succeeded(more=left is not None)
        notes = self._notes()
        if not error and any(end > again for (_, end), _ in self._skipped):
            error = notes.pop(0)  # the feed works, but the days that were asked for are missing
        return Fetched(
            zone=self._feed.zone,
            signal=self._signal,
            provider=self._feed.provider,
            stored=self._outcome.stored,
            left_before=None if left is None else clock.iso(left),
            error=error,
            notes=notes,
        )

    def _fetch_all(self, again: int, go_on: Callable[[], bool]) -> int | None:
        """Fetch window by window. If it must stop early, return the end of the first window that is left."""
        old, longest = self._recent[0], self._provider.longest
        with self._db.read() as conn:
            backlog = spans.merge([*plan.missing(conn, self._feed, self._signal, old, self._asked), *self._redo])
        # Recent values get windows of their own, so that they still arrive if the provider refuses older ones.
        windows = [(window, part) for part in ([self._recent], backlog) for window in spans.windows(part, longest)]
        for count, ((start, end), wanted) in enumerate(windows):
            if count == self._provider.fetches_a_poll or not go_on():
                return end
            try:
                if not self._fetch(start, end, wanted) and count == 0:
                    self._outcome.note(
                        f"there are no values from {clock.iso(start)} on; are the zone and region right?"
                    )
            except Withheld as refusal:
                if again < refusal.before:  # otherwise every poll with a free key would complain
                    self._skipped.append(((start, refusal.before), str(refusal)))
            except (ProviderError, Invalid) as failure:
                if count == 0 or self._worth_waiting(failure):
                    raise
                self._skipped.append(((start, end), self._describe(failure)))
            self._asked.append((start, min(end, old)))
            self._redo = [(first, min(last, start)) for first, last in self._redo]
            self._save(due=clock.now() + LEASE)
        return None

    def _worth_waiting(self, failure: ProviderError | Invalid) -> bool:
        """Whether a failure is a rate limit or an outage, which will pass, and not a fault of the period asked for."""
        if isinstance(failure, Invalid):
            return False
        outage = failure.status is None or failure.status >= 500
        return failure.status == 429 or failure.retry_at > 0 or (outage and self._row.failures < PATIENCE)

    def _fetch(self, start: int, end: int, wanted: list[Span]) -> int:
        points: list[Point] = []
        try:
            for point in self._provider.fetch(self._http, self._signal, start, end):
                points.append(point)
        except ProviderError:
            self._store(points, start, end, wanted)  # keep what the window's earlier requests gave
            raise
        return self._store(points, start, end, wanted)

    def _store(self, points: list[Point], start: int, end: int, wanted: list[Span]) -> int:
        rows = self._provider.rows(points, self._signal)
        # A window may span values that a file gave; only its gaps are filled.
        starts, ends = np.array(wanted).T
        inside = pl.Series(starts.searchsorted(rows.frame["end"]) > ends.searchsorted(rows.frame["start"], "right"))
        begun = pl.col("start") < (clock.now() if self._signal == "intensity" else FOREVER)
        found = rows.frame.filter(inside, begun, pl.col("start") < end, pl.col("end") > start)
        # Store only new values, so that a repeated one does not replace a correction that an admin has made since.
        with self._db.read() as conn:
            rows.frame = news(found, load(conn, self._feed.zone, self._signal, start, end))
        if len(rows.frame):
            store(self._db, SERVICE, self._feed.zone, self._signal, rows, self._outcome)
        return len(found)

    def _notes(self) -> list[str]:
        refused = [f"{self._outcome.refused:,} values were refused: {r['reason']}" for r in self._outcome.refusals[:1]]
        notes = [*self._skipped_note(), *sorted(self._provider.warnings), *self._outcome.notes, *refused]
        return [self._http.scrub(note) for note in notes]

    def _skipped_note(self) -> list[str]:
        """One note for all the skipped periods, because a plan without history refuses every window."""
        if not self._skipped:
            return []
        periods = spans.merge(period for period, _ in self._skipped)
        which = f"values from {clock.iso(periods[-1][0])} to {clock.iso(periods[-1][1])}"
        older = f", and {len(periods) - 1} older periods," if periods[1:] else ""
        return [f"{which}{older} could not be had: {self._skipped[0][1]}"]

    def _succeeded(self, more: bool) -> None:
        now, notes = clock.now(), self._notes()
        wait = MINUTE * (1 if more else self._feed.every_minutes)
        self._save(due=now + wait, fetched_at=now, failures=0, **self._error("; ".join(notes)) if notes else {})
        if self._signal == "forecast":
            v = grid_values.c
            with self._db.write() as conn:
                conn.execute(
                    grid_values.delete().where(v.zone == self._feed.zone, v.signal == "forecast", v.end <= now)
                )

    def _failed(self, failure: ProviderError | Invalid) -> str:
        message = self._http.scrub(self._describe(failure))
        retry_at = failure.retry_at if isinstance(failure, ProviderError) else 0
        due = max(clock.now() + min(MINUTE * 2**self._row.failures, LONGEST_BACK_OFF), retry_at)
        self._save(due=due, not_before=retry_at, failures=self._row.failures + 1, **self._error(message))
        return message

    def _describe(self, failure: ProviderError | Invalid) -> str:
        return (
            f"{self._provider.source}'s reply cannot be used: {failure}"
            if isinstance(failure, Invalid)
            else str(failure)
        )

    def _error(self, message: str) -> dict[str, Any]:
        return {"error": message, "error_at": clock.now()}

    def _save(self, **state: Any) -> None:
        """Store the poll's progress, unless the site file has changed the feed meanwhile."""
        same = row_of((self._feed.zone, self._signal)) & (feeds.c.spec == self._row.spec)
        asked, redo = (json.dumps(spans.merge(periods)) for periods in (self._asked, self._redo))
        with self._db.append() as conn:
            conn.execute(
                feeds.update().where(same).values(**state, asked=asked, redo=redo, asked_since=self._asked_since)
            )
