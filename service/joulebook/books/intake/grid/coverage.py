"""What each zone needs, what it has, and how its feeds are doing."""

from collections.abc import Iterator
from typing import Any, get_args

import polars as pl
from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid import spans
from joulebook.books.facts.grid.series import BILLED, Signal, load
from joulebook.books.facts.runs.tables import runs
from joulebook.books.intake.grid.feeds import Feed, row_of
from joulebook.books.intake.grid.store import clusters_in
from joulebook.books.intake.grid.tables import feeds
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.intensity import AVERAGE
from joulebook.core.accounting.units import ALWAYS, FOREVER, HOUR
from joulebook.db.database import Database
from joulebook.support import clock

LISTED_GAPS = 10


class Gap(TypedDict):
    start: str
    end: str


class FeedStatus(TypedDict):
    """`failures` counts the polls that have failed in a row. `error` is the last one, even if polls work again."""

    provider: str
    fetched: str | None
    next_poll: str
    failures: int
    error: str | None
    error_at: str | None


class Coverage(TypedDict):
    """How much of the time from a zone's first run to its last has values that can price a bill.

    `gaps` lists the latest ten periods that have none.
    """

    zone: str
    signal: Signal
    sources: list[str]
    start: str | None
    end: str | None
    covered_share: float | None
    gap_hours: float
    gaps: list[Gap]
    feed: FeedStatus | None


@operation()
def status(db: Database, caller: Caller) -> list[Coverage]:
    with db.read() as conn:
        catalog = load_catalog(conn)
        zones = {version.spec.zone for version in catalog.sites if caller.site in (None, version.name)}
        return [found for zone in sorted(zones) for found in _of_zone(conn, catalog, zone)]


def runs_span(conn: Connection, catalog: Catalog, zone: str) -> spans.Span | None:
    """From the start of the zone's first finished run to the end of its last."""
    theirs = runs.c.cluster.in_(clusters_in(catalog, zone)) & runs.c.final & (runs.c.end > runs.c.began)
    start, end = conn.execute(select(func.min(runs.c.began), func.max(runs.c.end)).where(theirs)).one()
    return None if start is None else (start, end)


def billable(catalog: Catalog, zone: str, signal: Signal) -> pl.Expr:
    if signal != "price":
        return AVERAGE
    paid = {version.spec.day_ahead_currency or "" for version in catalog.sites if version.spec.zone == zone}
    return pl.col("basis").is_in(paid)


def _of_zone(conn: Connection, catalog: Catalog, zone: str) -> Iterator[Coverage]:
    needed = runs_span(conn, catalog, zone)
    for signal in get_args(Signal):
        values = load(conn, zone, signal, ALWAYS, FOREVER)
        feed = conn.execute(select(feeds).where(row_of((zone, signal)))).first()
        if signal != "intensity" and values.is_empty() and not feed:
            continue
        gaps, missing, share = [], 0, None
        if needed and signal in BILLED:
            gaps = spans.gaps(needed, values.filter(billable(catalog, zone, signal)).select("start", "end").rows())
            missing = sum(end - start for start, end in gaps)
            share = 1 - missing / (needed[1] - needed[0])
        yield Coverage(
            zone=zone,
            signal=signal,
            sources=[f"{name} ({basis})" for name, basis in sorted(values.select("source", "basis").unique().rows())],
            start=_iso(values["start"].min()),
            end=_iso(values["end"].max()),
            covered_share=share,
            gap_hours=missing / HOUR,
            gaps=[Gap(start=clock.iso(start), end=clock.iso(end)) for start, end in gaps[-LISTED_GAPS:]],
            feed=_feed(feed) if feed else None,
        )


def _feed(row: Any) -> FeedStatus:
    return FeedStatus(
        provider=Feed.model_validate_json(row.spec).provider,
        fetched=_iso(row.fetched_at),
        next_poll=clock.iso(max(row.due, clock.now())),
        failures=row.failures,
        error=row.error,
        error_at=_iso(row.error_at),
    )


def _iso(instant: Any) -> str | None:
    return None if instant is None else clock.iso(instant)
