"""Times and dates. Inside Joulebook an instant is whole Unix milliseconds, and a day's number counts from 1970."""

import time
from datetime import UTC, date, datetime, timedelta, tzinfo

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1_000_000


def instant(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)


def moment(instant: int, zone: tzinfo = UTC) -> datetime:
    return (EPOCH + timedelta(milliseconds=instant)).astimezone(zone)


def iso(instant: int, zone: tzinfo = UTC) -> str:
    return moment(instant, zone).isoformat(timespec="milliseconds" if instant % 1000 else "seconds")


def date_at(instant: int, zone: tzinfo) -> date:
    return moment(instant, zone).date()


def midnight(day: date, zone: tzinfo = UTC) -> int:
    """The instant at which a date begins."""
    return instant(datetime.combine(day, datetime.min.time(), zone))


def day_number(day: date) -> int:
    return (day - EPOCH.date()).days


def date_of(day: int) -> date:
    return EPOCH.date() + timedelta(days=day)


def month_of(day: int) -> str:
    return f"{date_of(day):%Y-%m}"
