"""Jobs that a log shows as over, but without the time at which they ended."""

import polars as pl

from joulebook.core.accounting.states import MAY_RETURN, RAN_ITS_COURSE, WASTED, State
from joulebook.core.accounting.units import HOUR, SECOND
from joulebook.files.outcome import Outcome
from joulebook.files.rows import Rows

col = pl.col
FINAL = [*RAN_ITS_COURSE, *WASTED, *MAY_RETURN, State.CANCELLED, "DEADLINE"]
MAX_OVERRUN = HOUR


def fill_in(rows: Rows, length: pl.Expr, outcome: Outcome) -> None:
    """End each such job `length` (ms) after its start. One that never started ends when it was submitted."""
    if not rows.frame["end"].has_nulls():
        return
    is_final = col("state").str.to_uppercase().str.extract(r"^(\w+)").is_in(FINAL)
    endless = is_final & col("end").is_null() & col("problem").is_null()
    # A scheduler that has lost a job's end may go on counting its time until the log is dumped.
    limit = pl.when(col("time_limit_s") > 0).then(col("time_limit_s") * SECOND)
    rows.refuse(
        endless & (col("elapsed_s") * SECOND > limit + MAX_OVERRUN),
        "end: expected a time, got nothing, and the elapsed time is far beyond the job's limit",
    )
    never_started = pl.when(col("start").is_null() & (length.fill_null(0) == 0)).then("submit")
    end = pl.coalesce(col("start") + length.clip(0, 2**50).cast(pl.Int64, strict=False), never_started)
    filled = (endless & end.is_not_null()).fill_null(False)
    if len(lines := rows.frame.filter(filled)["line"]):
        listed = ", ".join(map(str, lines.head(10))) + ", ..." * (len(lines) > 10)
        outcome.note(f"jobs that are over but have no end were taken to end after their elapsed time: lines {listed}")
        # Any record that has the true end overrules this one, whichever comes first.
        revised_at = col("revised_at") if "revised_at" in rows.frame else pl.lit(None, pl.Int64)
        rows.set(
            end=pl.when(filled).then(end).otherwise("end"), revised_at=pl.when(filled).then(0).otherwise(revised_at)
        )
