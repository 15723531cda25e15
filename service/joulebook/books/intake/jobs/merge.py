"""Merging the stored and the new records of some jobs into runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import polars as pl

from joulebook.books.facts.runs.tables import RECORDED
from joulebook.books.intake.jobs.conflicts import completed, resolve
from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import FOREVER, SECOND

col = pl.col

RESIZED = col("state") == State.RESIZED
RUNNING = col("end") == FOREVER
CONTENT = [name for name in RECORDED if name != "revised_at"]


@dataclass(frozen=True)
class Merged:
    rows: pl.DataFrame  # the jobs' new rows of `runs`
    disputed: pl.DataFrame  # and of `disputes`
    refused: pl.DataFrame
    heirs: dict[int, int]  # for each run that a later record has replaced, its replacement


def merge(
    stored: pl.DataFrame, disputed: pl.DataFrame, new: pl.DataFrame, next_id: int, fit_id: int, timezones: Sequence[str]
) -> Merged:
    """Merge new records with the earlier ones.

    Those are a job's `disputed` rows if it has any, or else its `stored` rows.
    """
    new = new.select(*CONTENT, "revised_at", "line")
    kept = disputed.with_columns(line=pl.lit(None, pl.Int64)).select(new.columns)
    logged = stored.with_columns(project_id=pl.coalesce("moved_from", "project_id"), line=pl.lit(None, pl.Int64))
    plain = logged.join(kept, on="job", how="anti").select(new.columns)
    records = pl.concat([plain, kept, new])
    if records["label"].null_count() < len(records):
        # A log with no raw ids knows an array task only by its label.
        raw = records.filter(col("job") != col("label")).select("label", "start", raw="job").unique(["label", "start"])
        records, stored = (_with_raw_ids(rows, raw) for rows in (records, stored))

    # Nearly every job has one record, perhaps sent again or seen running before, so `resolve` can be skipped.
    if records["job"].is_duplicated().any():
        records = records.sort("revised_at", "line").unique(CONTENT, keep="last", maintain_order=True)
        ended = records.filter(~RUNNING & ~RESIZED).select("job", "start", end=pl.lit(FOREVER))
        records = records.join(ended, on=["job", "start", "end"], how="anti", maintain_order="left")
    several = records["job"].is_duplicated()
    standing, refused, disputes = [], [], []
    for _, theirs in groupby(records.filter(several).sort("job").iter_rows(named=True), itemgetter("job")):
        result = resolve(list(theirs), timezones)
        standing += (rows_of_job := completed(result))
        refused += result.refused
        if result.overruled or rows_of_job != result.standing:
            disputes += result.standing + result.overruled

    rows = _with_ids(pl.concat([records.filter(~several), pl.DataFrame(standing, new.schema)]), stored, next_id)
    resized = col("job").is_in(rows.filter(RESIZED)["job"].implode())
    single = rows.filter(~resized).with_columns(run="id", began="start", since="start", final=~RUNNING)
    rows = pl.concat([single, _chain(rows.filter(resized)).select(single.columns)])
    charged = stored.filter("final").select(run="id", fit_id="fit_id")
    rows = rows.join(charged, on="run", how="left", maintain_order="left").with_columns(col("fit_id").fill_null(fit_id))
    heirs = _heirs(stored, rows)
    in_dispute, not_kept = (pl.DataFrame(records, new.schema) for records in (disputes, refused))
    return Merged(_moved(rows, stored, heirs), in_dispute, not_kept, heirs)


def _heirs(stored: pl.DataFrame, rows: pl.DataFrame) -> dict[int, int]:
    """Map each finished run that is gone to the new run of the same job that ended nearest to it."""
    stored, rows = (side.filter("final", col("id") == col("run")) for side in (stored, rows))
    if (gone := stored.join(rows, on="id", how="anti")).is_empty():
        return {}
    pairs = gone.join(rows.join(stored, on="id", how="anti"), on=["job", "person_id"])
    nearest = pairs.sort((col("end") - col("end_right")).abs()).unique("id", keep="first")
    return dict(nearest.select("id", "id_right").iter_rows())


def _moved(rows: pl.DataFrame, stored: pl.DataFrame, heirs: dict[int, int]) -> pl.DataFrame:
    """A run stays with the project that an admin moved it to, whatever the scheduler says."""
    moved = stored.filter(col("moved_from").is_not_null()).select("run", "project_id")
    payers = {heirs.get(run, run): project for run, project in moved.iter_rows()}
    payer = col("run").replace_strict(payers, default=None, return_dtype=pl.Int64)
    return rows.with_columns(
        project_id=pl.coalesce(payer, "project_id"), moved_from=pl.when(payer.is_not_null()).then("project_id")
    )


def _with_raw_ids(rows: pl.DataFrame, raw: pl.DataFrame) -> pl.DataFrame:
    rows = rows.join(raw, on=["label", "start"], how="left", maintain_order="left")
    return rows.with_columns(job=pl.when(col("job") == col("label")).then("raw").fill_null(col("job"))).drop("raw")


def _with_ids(rows: pl.DataFrame, stored: pl.DataFrame, next_id: int) -> pl.DataFrame:
    """Give each row the id of the stored row that it revises, so that it keeps its entries, or else a new id."""
    key = ["job", "start", "part"]
    part = pl.when(RESIZED).then("end")
    ids = stored.with_columns(part=part).group_by(key).agg(col("id").min())
    rows = rows.with_columns(part=part).join(ids, on=key, how="left", nulls_equal=True, maintain_order="left")
    return rows.drop("part").with_columns(
        id=col("id").fill_null(next_id - 1 + col("id").is_null().cum_sum().cast(pl.Int64))
    )


def _chain(rows: pl.DataFrame) -> pl.DataFrame:
    """Link the segments of resized runs, and set `run`, `began`, `since` and `final`.

    A segment continues the one before if that was resized, and it starts no later than a second after that ended.
    """
    rows = rows.sort("job", "start", ~RESIZED, "end")
    previous_end = col("end").shift()
    continues = (
        RESIZED.shift() & (col("job") == col("job").shift()) & (col("start") <= previous_end + SECOND)
    ).fill_null(False)
    return (
        rows.with_columns(
            chain=(~continues).cum_sum(),
            since=pl.when(continues).then(previous_end.clip("start", "end")).otherwise("start"),
        )
        .with_columns(
            run=col("id").last().over("chain"),
            began=col("start").first().over("chain"),
            final=(~RUNNING & ~RESIZED).last().over("chain"),
        )
        .drop("chain")
    )
