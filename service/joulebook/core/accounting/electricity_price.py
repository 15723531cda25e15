"""What a site pays for a kWh: the day-ahead price, else its time-of-use table's, else its flat price."""

from datetime import time
from math import gcd
from typing import get_args

import numpy as np
import polars as pl

from joulebook.core.accounting.sourced import FALLBACK, Sourced
from joulebook.core.accounting.specs import Period, Site, Weekday
from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import ALWAYS, SECOND

TIME_OF_USE = 1


def electricity_price(values: pl.DataFrame, site: Site, start: int, end: int) -> Sourced:
    """The price from `start` to `end`. Stored prices in another currency (their `basis`) are ignored, not converted."""
    if site.price_per_kwh is None:
        return Sourced.fallback(Steps.constant(0), "")
    theirs = values.filter(pl.col("basis") == site.day_ahead_currency) if site.day_ahead_currency else values.clear()
    return _contract(site, start, end).under(theirs.with_columns(pl.col("value") + site.day_ahead_surcharge_per_kwh))


def _contract(site: Site, start: int, end: int) -> Sourced:
    """The price without the market: the time-of-use table's, else the flat price."""
    flat = "fallback: the site's price"
    prices = np.array([*(period.price_per_kwh for period in site.time_of_use), site.price_per_kwh])
    if not site.time_of_use:
        return Sourced.fallback(Steps.constant(prices[-1]), flat)
    # Read the wall clock at each instant at which a period may begin or the clock may change.
    step = gcd(15, *(_minutes(t) for period in site.time_of_use for t in (period.start, period.end))) * 60 * SECOND
    ticks = np.arange(start // step * step, end + step, step)
    wall = pl.col("t").cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(site.timezone).dt.replace_time_zone(None)
    last_match = pl.max_horizontal(-1, *(pl.when(_within(p, wall)).then(k) for k, p in enumerate(site.time_of_use)))
    period = pl.DataFrame({"t": ticks}).select(last_match).to_series().to_numpy()
    changes = np.r_[True, np.diff(period) != 0]
    steps = Steps(np.r_[ALWAYS, ticks[changes][1:]], prices[period[changes]])
    return Sourced(steps, np.where(period[changes] < 0, FALLBACK, TIME_OF_USE), [flat, "time of use"])


def _within(period: Period, wall: pl.Expr) -> pl.Expr:
    """A period that passes midnight belongs to the day on which it begins."""
    length = (_minutes(period.end) - _minutes(period.start)) % 1440 or 1440
    since = (wall - pl.duration(minutes=_minutes(period.start))).dt
    days = [get_args(Weekday).index(day) + 1 for day in period.days]
    elapsed = since.hour().cast(pl.Int64) * 60 + since.minute()
    return (elapsed < length) & since.weekday().is_in(days) & since.month().is_in(period.months)


def _minutes(clock: time) -> int:
    return clock.hour * 60 + clock.minute
