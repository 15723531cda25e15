"""The daily sums again, for one machine, project or person at a time, so that a whole site's years are quick to add."""

from collections.abc import Iterator
from datetime import date
from typing import Literal

import polars as pl
from sqlalchemy import Subquery, false, select, union_all

from joulebook.books.ledger.tables import daily, rollups
from joulebook.core.accounting.ledger import TOTALS
from joulebook.support import clock

Key = Literal["machine", "project_id", "person_id"]
# Longest first. A person's days are hardly fewer than the daily sums, which serve for them.
SPANS: dict[Key, list[str]] = {"machine": ["1d"], "project_id": ["1mo", "1d"], "person_id": ["1y", "1mo"]}
BLANK = {"machine": pl.lit(""), "project_id": pl.lit(0, pl.Int64), "person_id": pl.lit(0, pl.Int64)}


def by_day(entries: pl.DataFrame) -> pl.DataFrame:
    """Rows of `daily`, from entries. One that has no measures adds only its amount."""
    key = daily.primary_key.columns.keys()
    sums = (pl.col(name).sum() if name in entries else pl.lit(0, pl.Int64).alias(name) for name in TOTALS)
    return entries.group_by(key).agg(sums).sort(key)


def rolled_up(days: pl.DataFrame) -> pl.DataFrame:
    """Rows of `rollups`, from rows of `daily`."""
    levels = (
        days.with_columns(
            level=pl.lit(f"{key} {span}"),
            day=pl.col("day").cast(pl.Date).dt.truncate(span).cast(pl.Int64),
            **{name: blank for name, blank in BLANK.items() if name != key},
        )
        for key, spans in SPANS.items()
        for span in spans
    )
    columns = rollups.primary_key.columns.keys()
    return pl.concat(levels).group_by(columns).agg(pl.col(TOTALS).sum()).sort(columns)


def between(key: Key, first: int, last: int) -> Subquery:
    """Stands in for those days of `daily`, in a query that tells apart only sites, units and `key`; and with the key
    `machine`, days."""
    parts = [select(daily).where(false())]
    for span, start, end in _pieces(SPANS[key], first, last + 1):
        table = rollups if span else daily
        part = select(*(table.c[column.name] for column in daily.c)).where(table.c.day >= start, table.c.day < end)
        parts.append(part.where(rollups.c.level == f"{key} {span}") if span else part)
    return union_all(*parts[len(parts) > 1 :]).subquery()


def _pieces(spans: list[str], start: int, end: int) -> Iterator[tuple[str | None, int, int]]:
    """The whole years or months among the days, and then what they leave at either end."""
    if start >= end:
        return
    if not spans or spans[0] == "1d":
        yield next(iter(spans), None), start, end
        return
    span, *shorter = spans
    inner = _floor(span, _floor(span, start - 1) + (366 if span == "1y" else 31)), _floor(span, end)
    if inner[0] >= inner[1]:
        yield from _pieces(shorter, start, end)
        return
    yield span, *inner
    yield from _pieces(shorter, start, inner[0])
    yield from _pieces(shorter, inner[1], end)


def _floor(span: str, day: int) -> int:
    within = clock.date_of(day)
    return clock.day_number(date(within.year, 1 if span == "1y" else within.month, 1))
