"""Finding rows that a user has written into a job's name or other free text, between two newlines.

Such a row shows only if it stands where sacct prints none. After the last field of a job with no steps, it cannot be
told from a real one.
"""

import polars as pl

from joulebook.schedulers.slurm.log.records import FIELDS, SPANNING_STEPS, STEP
from joulebook.schedulers.slurm.log.sacct_lines import FREE_TEXT

col = pl.col
MAX_LINES = 100
FORGED = "this row seems to be forged in the free text of line {}, as {}; dump the log without free text"


def refuse(frame: pl.DataFrame, id_: pl.Expr, columns: list[str]) -> pl.DataFrame:
    """Set the `problem` of each such row. `short` marks lines with too few fields, and `stops_in_text` some of them."""
    found = {
        "that row is not yet finished": _inside_a_row(),
        "rows stand between that job and its steps": _before_a_step(frame, id_, columns),
    }
    reasons = (pl.format(FORGED.format("{}", why), line) for why, line in found.items())
    return frame.with_columns(problem=pl.coalesce("problem", *reasons))


def _inside_a_row() -> pl.Expr:
    """For each row after a line that stops in free text, and before the short line that finishes it, that line."""
    latest_short = pl.when("short").then("line").forward_fill()
    next_short = pl.when("short").then("line").backward_fill()
    opened = pl.when("stops_in_text").then("line").forward_fill() == latest_short
    # With no short line to finish it, the real row's last fields have become those of a forged one.
    inside = col("stops_in_text").shift() | (next_short - latest_short <= MAX_LINES)
    return pl.when(opened & inside).then(latest_short)


def _before_a_step(frame: pl.DataFrame, id_: pl.Expr, columns: list[str]) -> pl.Expr:
    """For each row between a job and its batch or extern step, the job's line.

    If fields that we use follow the free text, the job's own row has forged ones, and counts as one of those rows.
    """
    free = [k for k, name in enumerate(columns) if name in FREE_TEXT]
    job_is_forged = not FIELDS.isdisjoint(columns[free[0] :])
    # The job's true last fields end the last forged row. So that row has the step's End, and a User, as no step has.
    signs = {"end": col("end") == col("end").shift(), "user": col("user").shift().is_not_null()}
    ends_alike = pl.all_horizontal(pl.lit(True), *(signs[name] for name in signs if name in columns[free[-1] :]))
    rows = frame.filter(col("problem").is_null()).select(
        "line", job=id_.str.extract(r"^([^.]*)"), step=id_.str.extract(STEP), ends_alike=ends_alike
    )
    job_line = pl.when(col("step").is_null()).then("line")
    rows = rows.with_columns(own=job_line.forward_fill().over("job"), nearest=job_line.forward_fill())
    near = col("line") - col("own") <= MAX_LINES
    parted = rows.filter(col("step").is_in(SPANNING_STEPS), col("own") != col("nearest"), near, "ends_alike")
    steps_come_last = rows["step"].is_not_null().is_sorted()
    if parted.is_empty() or (steps_come_last and parted["own"].n_unique() > 1):  # someone has sorted the rows
        return pl.lit(None, pl.Int64)
    last_line_of = dict(rows.group_by("own").agg(col("line").max()).iter_rows())
    forged: dict[int, int] = {}
    for job, step in parted.select("own", "line").iter_rows():
        # A real job's own steps may come later still, if someone has sorted the rows.
        between = [line for line in range(job + 1, step) if last_line_of.get(line, step) < step]
        forged |= dict.fromkeys([job, *between] if between and job_is_forged else between, job)
    return col("line").replace_strict(forged, default=None, return_dtype=pl.Int64)
