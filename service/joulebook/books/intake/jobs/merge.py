"""From all the records of some jobs, old and new, to their runs."""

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
SAID = [name for name in RECORDED if name != "revised_at"]


@dataclass(frozen=True)
class Merged:
    rows: pl.DataFrame  # as `runs` should now have them
    disputed: pl.DataFrame  # as `disputes` should
    refused: pl.DataFrame
    heirs: dict[int, int]  # the runs that a later record has replaced, and by which


def merge(
    stored: pl.DataFrame, disputed: pl.DataFrame, new: pl.DataFrame, next_id: int, fit_id: int, timezones: Sequence[str]
) -> Merged:
    """A job's stored rows are its earlier records, unless it has `disputed` ones."""
    new = new.select(*SAID, "revised_at", "line")
    kept = disputed.with_columns(line=pl.lit(None, pl.Int64)).select(new.columns)
    logged = stored.with_columns(project_id=pl.coalesce("moved_from", "project_id"), line=pl.lit(None, pl.Int64))
    plain = logged.join(kept, on="job", how="anti").select(new.columns)
    records = pl.concat([plain, kept, new])
    if records["label"].null_count() < len(records):
        # A dump with no JobIDRaw knows an array task only by its label.
        raw = records.filter(col("job") != col("label")).select("label", "start", raw="job").unique(["label", "start"])
        records, stored = (_with_raw_ids(rows, raw) for rows in (records, stored))

    # Nearly every job has one record, perhaps sent again or seen running before, and needs no more thought.
    if records["job"].is_duplicated().any():
        records = records.sort("revised_at", "line").unique(SAID, keep="last", maintain_order=True)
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
    """For a finished run that is gone, the new run of its job that is nearest in time."""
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
    """A row keeps the id, and so the entries, of the stored one that it revises."""
    key = ["job", "start", "part"]
    part = pl.when(RESIZED).then("end")
    ids = stored.with_columns(part=part).group_by(key).agg(col("id").min())
    rows = rows.with_columns(part=part).join(ids, on=key, how="left", nulls_equal=True, maintain_order="left")
    return rows.drop("part").with_columns(
        id=col("id").fill_null(next_id - 1 + col("id").is_null().cum_sum().cast(pl.Int64))
    )


def _chain(rows: pl.DataFrame) -> pl.DataFrame:
    """Join each RESIZED record to the one that follows it, which Slurm may date from the very start."""
    rows = rows.sort("job", "start", ~RESIZED, "end")
    before = col("end").shift()
    continues = (RESIZED.shift() & (col("job") == col("job").shift()) & (col("start") <= before + SECOND)).fill_null(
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
            final=(~RUNNING & ~RESIZED).last().over("chain"),
        )
        .drop("chain")
    )
