"""Finding new records that are stored runs in disguise.

A copy may be in another time zone, under another cluster or kind of id, or without its seconds, or several of these.
"""

import re
from collections.abc import Sequence

import polars as pl
from sqlalchemy import ColumnElement, Connection, select

from joulebook.books.access.tables import people
from joulebook.books.facts.runs.tables import runs
from joulebook.books.intake.jobs.conflicts import MINUTE, in_other_zones
from joulebook.books.intake.jobs.stand_ins import is_stand_in
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.states import MAY_RETURN
from joulebook.core.accounting.units import FOREVER, HOUR, SECOND
from joulebook.db import bulk

col = pl.col

# Time zones differ by quarters of an hour, and hardly ever by a whole day.
ZONE_STEP, WIDEST_SHIFT = HOUR // 4, 23 * HOUR
COMPARED = [
    *("cluster", "job", "label", "person_id", "project_id"),
    *("start", "end", "submit", "cores", "nodes", "state", "imports"),
]
SAMPLED_ROWS = 10
ENDED = col("end") < FOREVER
SAME_CLUSTER = col("cluster") == col("cluster_stored")
MAY_BE_REQUEUED = pl.any_horizontal(col("state", "state_stored").is_in(MAY_RETURN))
DOMAIN = re.compile(r"\.[A-Za-z].*")
# A requeued job is submitted again once its nodes have cleaned up. A job that repeats, as from scrontab, is at once.
REQUEUED_WITHIN, REPEATED_WITHIN = 5 * MINUTE, 5 * SECOND


def _minute(name: str) -> pl.Expr:
    return col(name) // MINUTE * MINUTE


SHIFT = _minute("start") - _minute("start_stored")


def find(
    conn: Connection, catalog: Catalog, new: pl.DataFrame, stored: pl.DataFrame, timezones: Sequence[str]
) -> pl.DataFrame:
    """Return the `line` and the `problem` of each new record that looks like a copy of a stored run.

    `stored` has the cluster's runs of the same jobs. Weak signs count only in an import, where an admin can overrule
    them: a match with a running job, and a match that has neither the id nor the exact times to go by.
    """
    import_id, nothing = new["imports"][0], pl.DataFrame(schema={"line": pl.Int64, "problem": pl.String})
    comparable = (col("end") > col("start")) & (ENDED | pl.lit(bool(import_id)))
    fresh = _apart_from(new.select("line", "user", *COMPARED).filter(comparable), stored)
    if fresh.is_empty():
        return nothing
    sample = fresh.filter(ENDED, bool(import_id))
    sample = sample.gather_every(len(sample) // SAMPLED_ROWS + 1)
    others = pl.concat([stored.select(COMPARED), _candidates(conn, catalog, fresh, sample)]).filter(comparable)
    # A run that this file has too, in this chunk or an earlier one, is another run than its other rows.
    ours = col("cluster") == new["cluster"][0]
    others = pl.concat([_apart_from(others.filter(ours), new), others.filter(~ours)])
    others = others.filter(~col("imports").str.split(",").list.contains(import_id or "").fill_null(False))
    if others.is_empty():
        return nothing
    named = select(people.c.id.label("person_id"), people.c.name.label("user"))
    names = bulk.load(conn, named.where(bulk.among(conn, people.c.id, others["person_id"].unique())))
    others = others.join(names, on="person_id")
    found = pl.concat([_under_same_id(fresh, others, stored, timezones), _under_task_id(fresh, sample, others)])
    return found.unique("line", keep="first").sort("line")


def _apart_from(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Leave out the rows that have the id and the start of one of the others."""
    for name in ("job", "label"):
        rows = rows.join(others.select(name, "start"), on=[name, "start"], how="anti")
    return rows


def _candidates(conn: Connection, catalog: Catalog, fresh: pl.DataFrame, sample: pl.DataFrame) -> pl.DataFrame:
    """Load the runs that ended with one of these, and other clusters' runs that have one of their ids.

    For the sample, also load those that may have ended with it if a time zone is wrong or the seconds are lost.
    """
    r, cluster = runs.c, fresh["cluster"][0]
    conditions: list[ColumnElement[bool]] = [bulk.among(conn, r.end, fresh.filter(ENDED)["end"].unique())]
    if len(sample):
        shifts = range(-WIDEST_SHIFT, WIDEST_SHIFT + 1, ZONE_STEP)
        ends = {at + shift for end in sample["end"] for at in (end, end - end % MINUTE) for shift in shifts}
        ends |= {end + lost for end in sample["end"] if end % MINUTE == 0 for lost in range(0, MINUTE, SECOND)}
        conditions.append(bulk.among(conn, r.end, ends) & r.cores.in_(set(sample["cores"])))
    if any(version.spec.cluster != cluster for version in catalog.machines):
        first, last = fresh.select(first=pl.min("start"), last=pl.max("start")).row(0)
        near = (r.cluster != cluster) & r.start.between(first - WIDEST_SHIFT, last + WIDEST_SHIFT + MINUTE)
        conditions.append(near & bulk.among(conn, r.job, fresh["job"]))
        conditions.append(near & r.label.is_not(None) & bulk.among(conn, r.label, fresh["label"].drop_nulls()))
    return pl.concat(bulk.load(conn, select(*r[tuple(COMPARED)]).where(condition)) for condition in conditions)


def _agree(name: str) -> pl.Expr:
    """True unless both records give the field, and give it otherwise."""
    return (col(name) == col(f"{name}_stored")) | (col(name) == "") | (col(f"{name}_stored") == "")


def _same_times(rounded: bool) -> pl.Expr:
    """True if all the times that both records give are one time zone apart. `rounded` compares only their minutes."""
    time = _minute if rounded else col
    start, submit, end = (time(name) - time(f"{name}_stored") == SHIFT for name in ("start", "submit", "end"))
    return start & submit.fill_null(True) & (end | ~ENDED | (col("end_stored") == FOREVER))


def _lacks_seconds(side: str = "") -> pl.Expr:
    start, end = col(f"start{side}"), col(f"end{side}")
    return (start % MINUTE == 0) & ((end % MINUTE == 0) | (end == FOREVER))


def may_be_one_user() -> pl.Expr:
    """Compare two records' users by id, and by login without a leaver's number. A stand-in may be anyone."""
    ours, theirs = (col(name).str.replace(r"~\d+$", "") for name in ("user", "user_stored"))
    unknown = is_stand_in(ours) | is_stand_in(theirs) | (ours == "forgotten") | (theirs == "forgotten")
    return (
        (col("person_id") == col("person_id_stored")) | (ours.str.to_lowercase() == theirs.str.to_lowercase()) | unknown
    )


def _on_same_nodes(pairs: pl.DataFrame) -> pl.DataFrame:
    """Keep the pairs whose nodes are the same or unknown, however they are listed, and with or without a domain."""
    unlike = pairs.filter(~_agree("nodes"))
    spellings = {*unlike["nodes"].unique(), *unlike["nodes_stored"].unique()}
    plain = {text: ",".join(sorted({DOMAIN.sub("", node).lower() for node in expand(text)})) for text in spellings}
    return pairs.filter(_agree("nodes") | (col("nodes").replace(plain) == col("nodes_stored").replace(plain)))


def _alike() -> pl.Expr:
    both_ended = ENDED & (col("end_stored") < FOREVER)
    # A stored run that has a new one's length to the second shows no sign of having lost its seconds.
    same_length = both_ended & (col("end") - col("start") == col("end_stored") - col("start_stored"))
    lost_seconds = _lacks_seconds() | (_lacks_seconds("_stored") & ~same_length)
    # Only a file can have times with no zone or no seconds.
    from_a_file = pl.any_horizontal(col("imports", "imports_stored").is_not_null())
    in_a_zone = (SHIFT % ZONE_STEP == 0) & (SHIFT.abs() <= WIDEST_SHIFT)
    blurred = from_a_file & in_a_zone & (_same_times(rounded=False) | (lost_seconds & _same_times(rounded=True)))
    exact = (SHIFT == 0) & _same_times(rounded=False)
    # Logs name a job's last state in many ways, but an attempt that was to run again is not the one that followed it.
    same_state = _agree("state") | ~both_ended | ~MAY_BE_REQUEUED
    return may_be_one_user() & (exact | blurred) & same_state


def _by_id(rows: pl.DataFrame) -> pl.DataFrame:
    """Repeat each row for both of its ids, spelt plainly: 012[3].server is 12_3."""
    ids = pl.concat([rows.with_columns(id="job"), rows.with_columns(id="label").drop_nulls("id")])
    plain = col("id").str.replace(r"^0*(\d[^.]*)(?:\.[A-Za-z].*)?$", "$1").str.replace(r"\[(\d+)\]$", "_$1")
    return ids.with_columns(id=plain)


def _continued(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.Series:
    """Return the jobs of which a `later` attempt was submitted just when an `earlier` one ended."""
    submitted = later.filter(col("submit") < col("start")).select("job", "submit").sort("submit")
    ended = earlier.select("job", "state", "end", at=col("end") - SECOND).sort("at")
    pairs = submitted.join_asof(ended, left_on="submit", right_on="at", by="job", check_sortedness=False)
    within = pl.when(col("state").is_in(MAY_RETURN)).then(REQUEUED_WITHIN).otherwise(REPEATED_WITHIN)
    return pairs.filter(col("submit") - col("end") <= within)["job"]


def _without_requeues(pairs: pl.DataFrame, fresh: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Leave out the pairs that are two equally long attempts of a job.

    Their times of submission show that. Without those, they count as a copy only if another job has the same shift.
    """
    if pairs.is_empty():
        return pairs
    continued = pl.concat([_continued(stored, fresh), _continued(fresh, stored)]).implode()
    cannot_tell = MAY_BE_REQUEUED & pl.any_horizontal(col("submit", "submit_stored").is_null())
    attempts = SAME_CLUSTER & (col("job") == col("job_stored")) & (SHIFT != 0)
    follows = attempts & col("job").is_in(continued)
    is_copy = ~follows & ~(attempts & cannot_tell)
    return pairs.filter(is_copy | (~follows & is_copy.any().over(SHIFT)))


def _under_same_id(
    fresh: pl.DataFrame, others: pl.DataFrame, stored: pl.DataFrame, timezones: Sequence[str]
) -> pl.DataFrame:
    ours, theirs = (_by_id(rows).with_columns(past_quarter=_minute("start") % ZONE_STEP) for rows in (fresh, others))
    pairs = ours.join(theirs, on=["id", "past_quarter", "cores"], suffix="_stored").filter(_alike())
    pairs = _without_requeues(_on_same_nodes(pairs), fresh, stored)
    # Merging replaces a run of the same job if the two overlap, or if the site's time zone was changed.
    starts = pairs.select("start", "start_stored").iter_rows()
    rezoned = pl.Series([stored in in_other_zones(start, timezones) for start, stored in starts], dtype=pl.Boolean)
    overlap = (col("start") < col("end_stored")) & (col("start_stored") < col("end"))
    merges = SAME_CLUSTER & (col("job") == col("job_stored")) & (overlap | pl.lit(rezoned))
    return _problems(
        pairs.filter(~merges), pl.coalesce(_where(), pl.format("as job {}; spell the ids alike", "job_stored"))
    )


def _under_task_id(fresh: pl.DataFrame, sample: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    others = others.filter(ENDED)
    exact = _task_pairs(fresh, others, ["start", "end", "cores"])
    # A user's other job may well be as long as a task and some hours later, so half the sample must show one shift.
    blurred = _task_pairs(sample, others, ["cores"])
    blurred = blurred.filter(2 * col("line").n_unique().over(SHIFT) >= len(sample))
    how = pl.format("as job {}, which may be its other id", "job_stored")
    how = pl.format("{}{}", how, pl.coalesce(", " + _where(), pl.lit("; dump the log with both of a task's ids")))
    return pl.concat([_problems(exact, how), _problems(blurred, how)])


def _task_pairs(fresh: pl.DataFrame, others: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Pair array tasks that have only their label, such as 100_1, with runs that have only a raw id, such as 101."""
    number = col("job").str.extract(r"^(\d+)").cast(pl.Int64, strict=False)
    label_only, raw_only = col("job") == col("label"), col("label").is_null() & col("job").str.contains(r"^\d+$")
    has_nodes = (col("nodes") != "") & (col("nodes_stored") != "")

    def pairs(ours: pl.Expr, theirs: pl.Expr, highest: bool) -> pl.DataFrame:
        # Many tasks of an array may be alike, and one of them is enough to pair with.
        ranked = others.filter(theirs).with_columns(number=number).sort("number", descending=highest)
        one_each = ranked.unique(["start", "end", "cores", "nodes", "person_id"], keep="first")
        return (
            fresh.filter(ours)
            .with_columns(number=number)
            .join(one_each, on=key, suffix="_stored", coalesce=False)
            .filter(_alike(), has_nodes | (col("project_id") == col("project_id_stored")))
            .pipe(_on_same_nodes)
        )

    # A task's raw id is never below its array's.
    return pl.concat(
        [
            pairs(label_only, raw_only, highest=True).filter(col("number") <= col("number_stored")),
            pairs(raw_only, label_only, highest=False).filter(col("number") >= col("number_stored")),
        ]
    )


def _where() -> pl.Expr:
    """Say that the stored run is under another cluster or at another time. Null if it is neither."""
    direction = pl.when(SHIFT > 0).then(pl.lit("earlier")).otherwise(pl.lit("later"))
    hours = (SHIFT.abs() / HOUR).round(2).cast(pl.String).str.strip_suffix(".0")
    return (
        pl.when(~SAME_CLUSTER)
        .then(pl.format("under cluster {}; is this the right cluster?", "cluster_stored"))
        .when(SHIFT != 0)
        .then(pl.format("exactly {} h {}; was one of the logs written in another time zone?", hours, direction))
    )


def _problems(pairs: pl.DataFrame, how: pl.Expr) -> pl.DataFrame:
    source = pl.format(" by import {}", col("imports_stored").str.replace_all(",", " and ")).fill_null("")
    return pairs.select("line", problem=pl.format("job {} is already stored{}, {}", "job", source, how))
