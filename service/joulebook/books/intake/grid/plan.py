"""Which periods a poll should ask for."""

from datetime import date

import polars as pl
from sqlalchemy import Connection

from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid import spans
from joulebook.books.facts.grid.series import Signal, load
from joulebook.books.facts.grid.spans import Span
from joulebook.books.intake.grid.coverage import billable, runs_span
from joulebook.books.intake.grid.feeds import Feed
from joulebook.books.intake.grid.providers import PROVIDERS
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.support import clock

AHEAD: dict[Signal, int] = {"intensity": 0, "forecast": 3 * DAY, "price": 2 * DAY}
EARLIEST = date(2012, 1, 1)  # no provider goes further back
# The values that need not be asked for again. That includes a provider's hourly estimates, because it may never measure
# that place or hour, but not a daily mean.
ANSWERED = ~pl.col("estimated") | (
    pl.col("source").is_in([provider.source for provider in PROVIDERS.values()])
    & (pl.col("end") - pl.col("start") <= HOUR)
)


def midnight(day: date) -> int:
    return clock.midnight(max(day, EARLIEST))


def recent(feed: Feed, signal: Signal, now: int) -> Span:
    """The period that every poll asks for again, because providers revise their recent values."""
    hour = now // HOUR * HOUR
    return hour if signal == "forecast" else hour - feed.refetch_days * DAY, hour + HOUR + AHEAD[signal]


def missing(conn: Connection, feed: Feed, signal: Signal, before: int, asked: list[Span]) -> list[Span]:
    """The times since the first run that no source has answered for, and that have not been asked for."""
    if signal == "forecast":
        return []
    catalog = load_catalog(conn)
    if feed.since:
        start = midnight(feed.since)
    else:
        first, _ = runs_span(conn, catalog, feed.zone) or (before, before)
        start = max(first // HOUR * HOUR, midnight(EARLIEST))
    serves = pl.col("basis") == "marginal" if feed.basis == "marginal" else billable(catalog, feed.zone, signal)
    known = load(conn, feed.zone, signal, start, before).filter(serves, ANSWERED)
    return spans.gaps((start, before), [*asked, *known.select("start", "end").rows()])
