"""Instants, which are whole Unix milliseconds everywhere inside Joulebook."""

import time
from datetime import UTC, datetime, timedelta, tzinfo

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1_000_000


def instant(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)


def moment(instant: int, zone: tzinfo = UTC) -> datetime:
    return (EPOCH + timedelta(milliseconds=instant)).astimezone(zone)


def iso(instant: int, zone: tzinfo = UTC) -> str:
    return moment(instant, zone).isoformat(timespec="milliseconds" if instant % 1000 else "seconds")


def month_of(day: int) -> str:
    return f"{EPOCH + timedelta(days=day):%Y-%m}"
