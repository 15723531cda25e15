"""Telling from the order of a file's rows which of the two hours a time is in, when clocks go back.

Each function takes and returns times as `times.parse` gives them. A time is settled by making `early` and `late` equal.
"""

import polars as pl

from joulebook.core.accounting.units import DAY, HOUR
from joulebook.files import times

col = pl.col
IN_DOUBT = (col("early") != col("late")).fill_null(False)


def settle_sorted(parsed: pl.DataFrame) -> pl.DataFrame:
    """Settle times that may repeat, such as jobs' starts, if the whole column turns out to be in order."""
    settled = _by_order(parsed, pl.lit(0), may_repeat=True)
    known = settled.filter(~IN_DOUBT)["early"].drop_nulls()
    return settled if known.is_sorted() or known.is_sorted(descending=True) else parsed


def settle_periods(
    start: pl.DataFrame, end: pl.DataFrame, series: pl.Series, timezone: str | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Settle periods that follow one another. Rows with the same value in `series` belong together."""
    settled = _by_order(start, pl.lit(series), may_repeat=False)
    known_start = pl.when(~IN_DOUBT).then("early")
    frame = end.hstack(settled.select(start=known_start, local_start="local"))
    was_settled = pl.lit(start["early"] != start["late"]) & col("start").is_not_null()

    # Files write the first of the two hours as 02:00 to 03:00, or as 02:00 to 02:00.
    on_the_clock = col("local") - col("local_start")
    by_length = pl.when(was_settled & on_the_clock.is_between(1, HOUR)).then(col("start") + on_the_clock)
    soonest = pl.when(col("early") > col("start")).then("early").otherwise("late")
    by_soonest = pl.when((soonest - col("start")).is_between(1, HOUR)).then(soonest)
    # In spring a period may end at 02:00, just as the clocks jump to 03:00.
    at_the_jump = pl.when(col("early").is_null()).then(times.placed(col("local") - 1, timezone, "earliest") + 1)
    return settled, _set(frame, pl.coalesce(by_length, by_soonest, at_the_jump)).select(end.columns)


def _by_order(parsed: pl.DataFrame, series: pl.Expr, may_repeat: bool) -> pl.DataFrame:
    """Try the rows as oldest first, and then as newest first."""
    if not parsed.select(IN_DOUBT.any()).item():
        return parsed
    frame = _oldest_first(parsed.with_columns(series=series), may_repeat)
    return _oldest_first(frame.reverse(), may_repeat).reverse().drop("series")


def _oldest_first(frame: pl.DataFrame, may_repeat: bool) -> pl.DataFrame:
    """The second hour begins where the times step back. They must do so once, and then fit between their neighbours."""
    one_hour = ["series", "day"]
    frame = frame.with_columns(day=pl.when(IN_DOUBT).then(col("early") // DAY))
    step = col("early").diff().over(one_hour)
    frame = frame.with_columns(back=(IN_DOUBT & (step < 0 if may_repeat else step <= 0)).fill_null(False))
    frame = frame.with_columns(time=pl.when(col("back").cum_sum().over(one_hour) > 0).then("late").otherwise("early"))
    before, after = (col("time").shift(by).over("series").fill_null(col("time")) for by in (1, -1))
    frame = frame.with_columns(fits=col("time").is_between(before, after))
    sure = IN_DOUBT & ((col("back").sum() == 1) & col("fits").all()).over(one_hour)
    return _set(frame, pl.when(sure).then("time")).drop("day", "back", "time", "fits")


def _set(frame: pl.DataFrame, time: pl.Expr) -> pl.DataFrame:
    return frame.with_columns(early=pl.coalesce(time, "early"), late=pl.coalesce(time, "late"))
