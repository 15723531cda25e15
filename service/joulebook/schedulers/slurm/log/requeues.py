"""Telling that a log was dumped without `-D`, which hides all but the last attempt of a requeued job."""

from dataclasses import dataclass, field

import polars as pl

from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import DAY, SECOND
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome

col = pl.col
NEAR_IDS = 100  # a wider gap may be where the ids wrapped round


@dataclass
class Requeues:
    """What the chunks so far show about requeued jobs."""

    shows_attempts: bool = False
    requeued: list[str] = field(default_factory=list)

    def look_at(self, cells: Cells, timezone: str) -> None:
        if self.shows_attempts:
            return
        restarts = cells.text("restarts").cast(pl.Int64, strict=False)
        sound = cells.frame.filter(col("problem").is_null(), col("state") != State.RESIZED)
        jobs = sound.select("job_id", "state", "submit", "start", "end", restarts=restarts)
        attempts = jobs.drop_nulls("start").group_by("job_id").agg(col("start").n_unique())["start"]
        self.shows_attempts = (attempts > 1).any() or (jobs["state"] == State.REQUEUED).any()

        # Slurm gives ids in order of submission, and a requeue makes Submit the time of the requeue.
        number = col("job_id").cast(pl.Int64, strict=False)
        by_id = jobs.with_columns(number=number).sort("number", nulls_last=True)
        next_is_near = (col("number").shift(-1) - col("number")).is_between(1, NEAR_IDS)
        resubmitted = next_is_near & (col("submit") > col("submit").shift(-1) + 2 * SECOND)
        # An attempt that ended before the log's period is rightly absent. A resize also moves Submit, past Start.
        in_period = col("submit").is_between(col("end").min(), col("start"))
        # Around a change of the clocks, local times may be out of order for that reason alone.
        steady = _summer_time(col("submit") - DAY, timezone) == _summer_time(col("submit") + DAY, timezone)
        found = by_id.filter((resubmitted & in_period & steady) | (col("restarts") > 0))
        self.requeued = [*self.requeued, *found["job_id"].head(5)][:5]

    def warn(self, outcome: Outcome) -> None:
        if self.requeued and not self.shows_attempts:
            outcome.note(
                f"jobs such as {', '.join(self.requeued)} seem to have been requeued, but the log has no job's earlier "
                "attempt. If it was dumped without -D, those are not charged; dump it again with -D"
            )


def _summer_time(instant: pl.Expr, timezone: str) -> pl.Expr:
    return instant.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(timezone).dt.dst_offset()
