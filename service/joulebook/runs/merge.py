"""From all the records of some jobs, old and new, to their runs.

A run is known by its job and its start. The outcome depends on the records, not on their order.
"""

import polars as pl

from joulebook.core.units import FOREVER, SECOND

col = pl.col

RESIZING = col("state") == "RESIZING"
RUNNING = col("end") == FOREVER
# A dump with fewer columns does not take these from a run that has them.
DETAILS = ["label", "submit", "memory_gb", "cpu_s", "energy_j"]


def merge(stored: pl.DataFrame, new: pl.DataFrame, next_id: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The jobs' rows as they should now be stored, and the new records that clash with another."""
    rows = pl.concat([stored.with_columns(line=pl.lit(None, pl.Int64)), new], how="diagonal")
    if rows["label"].null_count() < len(rows):
        # A dump with no JobIDRaw knows an array task only by its label.
        raw = rows.filter(col("job") != col("label")).select("label", "start", raw="job").unique(["label", "start"])
        rows = rows.join(raw, on=["label", "start"], how="left", maintain_order="left")
        rows = rows.with_columns(job=pl.when(col("job") == col("label")).then("raw").fill_null(col("job"))).drop("raw")

    # Nearly every job has one record, and needs none of the work below.
    several = rows["job"].is_duplicated()
    latest = _without_superseded(_latest(rows.filter(several)))
    clashes = latest.select(_clashes()).to_series()
    rows = pl.concat([rows.filter(~several), latest.filter(~clashes)], how="diagonal")
    rows = rows.with_columns(id=col("id").fill_null(next_id - 1 + col("id").is_null().cum_sum().cast(pl.Int64)))
    resized = col("job").is_in(rows.filter(RESIZING)["job"].implode())
    plain = rows.filter(~resized).with_columns(run="id", began="start", since="start", final=~RUNNING)
    return pl.concat([plain, _chain(rows.filter(resized))]), latest.filter(clashes)


def _latest(rows: pl.DataFrame) -> pl.DataFrame:
    """Of the records of one segment, final beats running, and then the later revision wins."""
    rows = rows.with_columns(part=pl.when(RESIZING).then("end")).sort(
        ~RUNNING, col("elapsed") > 0, "revised_at", "line"
    )
    same_end = col("end") == col("end").last()
    return (
        rows.group_by("job", "start", "part")
        .agg(
            pl.exclude("id", "node_wide", *DETAILS).last(),
            col("id").min(),
            col(DETAILS).filter(same_end).drop_nulls().last(),
            node_wide=pl.coalesce(
                col("node_wide").filter(same_end & col("energy_j").is_not_null()).last(),
                col("node_wide").last(),
            ),
        )
        .drop("part")
        .sort("job", "start", ~RESIZING, "end")
    )


def _without_superseded(rows: pl.DataFrame) -> pl.DataFrame:
    """A job runs once at a time, so a later attempt, or one that ended later, ends a running record."""
    later = pl.max_horizontal(col("start"), pl.when(~RUNNING & ~RESIZING).then("end")).max().over("job")
    return rows.filter(~RUNNING | (later <= col("start")))


def _clashes() -> pl.Expr:
    """New final records that overlap another of their job: charging both would charge twice."""
    whole = ~RUNNING & ~RESIZING & (col("elapsed") > 0)
    stored = col("id").is_not_null()
    ended_before = pl.when(whole).then("end").otherwise(0).cum_max().shift().over("job")
    stored_after = pl.when(whole & stored).then("start").backward_fill().over("job")
    return (whole & ~stored & ((col("start") < ended_before) | (stored_after < col("end")))).fill_null(False)


def _chain(rows: pl.DataFrame) -> pl.DataFrame:
    """Join each RESIZING record to the one that follows it, which Slurm may date from the very start."""
    rows = rows.sort("job", "start", ~RESIZING, "end")
    before = col("end").shift()
    continues = (RESIZING.shift() & (col("job") == col("job").shift()) & (col("start") <= before + SECOND)).fill_null(
        False
    )
    return (
        rows.with_columns(
            chain=(~continues).cum_sum(),
            since=pl.when(continues).then(before.clip("start", "end")).otherwise("start"),
        )
        .with_columns(
            run=col("id").last().over("chain"),
            began=col("start").first().over("chain"),
            final=(~RUNNING & ~RESIZING).last().over("chain"),
        )
        .drop("chain")
    )


def segments(rows: pl.DataFrame) -> pl.DataFrame:
    """Stored rows as the core takes them: each with only its own part of the run's time."""
    own = (col("elapsed") - (col("since") - col("start"))).clip(0)
    repeats = col("since") > col("start")
    return rows.with_columns(
        elapsed=own,
        cpu_s=pl.when(repeats).then((col("cpu_s") * own / col("elapsed")).fill_nan(None)).otherwise("cpu_s"),
        energy_j=pl.when(~repeats).then("energy_j"),
        ran=col("elapsed") > 0,
    )
