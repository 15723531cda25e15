"""Finding new records that are stored runs in disguise: in another time zone, cluster or kind of id."""

from collections.abc import Sequence

import polars as pl
from sqlalchemy import ColumnElement, Connection, select

from joulebook.books.access.tables import people
from joulebook.books.facts.runs.tables import runs
from joulebook.books.intake.jobs.conflicts import in_other_zones
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.states import MAY_RETURN
from joulebook.core.accounting.units import FOREVER, HOUR
from joulebook.db import bulk

col = pl.col

# Time zones differ by quarters of an hour, and hardly ever by a whole day.
ZONE_STEP, WIDEST_SHIFT = HOUR // 4, 23 * HOUR
COMPARED = [
    *("cluster", "job", "label", "person_id", "project_id"),
    *("start", "end", "submit", "cores", "nodes", "state", "imports"),
]
RAN = (col("end") < FOREVER) & (col("end") > col("start"))
SHIFT = col("start") - col("start_stored")


def find(
    conn: Connection, catalog: Catalog, new: pl.DataFrame, stored: pl.DataFrame, timezones: Sequence[str]
) -> pl.DataFrame:
    """Return the `line` and the `problem` of each new record that looks like a copy of a stored run.

    `stored` has the cluster's runs of the same jobs.
    """
    fresh = _apart_from(new.select("line", "user", *COMPARED).filter(RAN), stored)
    if fresh.is_empty():
        return pl.DataFrame(schema={"line": pl.Int64, "problem": pl.String})
    others = pl.concat([stored.select(COMPARED), _candidates(conn, catalog, fresh)]).filter(RAN)
    # A run that this file has too, in this chunk or an earlier one, is another run than its other rows.
    ours = col("cluster") == new["cluster"][0]
    others = pl.concat([_apart_from(others.filter(ours), new), others.filter(~ours)])
    others = others.filter(~col("imports").str.split(",").list.contains(new["imports"][0] or "").fill_null(False))
    if others.is_empty():
        return pl.DataFrame(schema={"line": pl.Int64, "problem": pl.String})
    named = select(people.c.id.label("person_id"), people.c.name.label("user"))
    names = bulk.load(conn, named.where(bulk.among(conn, people.c.id, others["person_id"].unique())))
    others = others.join(names, on="person_id")
    found = pl.concat([_under_same_id(fresh, others, timezones), _under_task_id(fresh, others.filter(ours))])
    return found.unique("line", keep="first").sort("line")


def _apart_from(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Leave out the rows that have the id and the start of one of the others."""
    for name in ("job", "label"):
        rows = rows.join(others.select(name, "start"), on=[name, "start"], how="anti")
    return rows


def _candidates(conn: Connection, catalog: Catalog, fresh: pl.DataFrame) -> pl.DataFrame:
    """Load the runs that ended with one of these, and other clusters' runs that have one of their ids."""
    r, cluster = runs.c, fresh["cluster"][0]
    conditions: list[ColumnElement[bool]] = [bulk.among(conn, r.end, fresh["end"].unique())]
    if any(version.spec.cluster != cluster for version in catalog.machines):
        first, last = fresh.select(first=pl.min("end"), last=pl.max("end")).row(0)
        near = (r.cluster != cluster) & r.end.between(first - WIDEST_SHIFT, last + WIDEST_SHIFT)
        conditions.append(near & bulk.among(conn, r.job, fresh["job"]))
    return pl.concat(bulk.load(conn, select(*r[tuple(COMPARED)]).where(condition)) for condition in conditions)


def _agree(name: str) -> pl.Expr:
    """True unless both records give the field, and give it otherwise."""
    return (col(name) == col(f"{name}_stored")) | (col(name) == "") | (col(f"{name}_stored") == "")


def _alike() -> pl.Expr:
    # A UID, or a leaver's handle, may stand for any login.
    unnamed = pl.any_horizontal(col("user", "user_stored").str.contains(r"^\d+$|~\d+$"))
    same_user = (col("person_id") == col("person_id_stored")) | (col("user") == col("user_stored")) | unnamed
    same_wait = (col("submit") - col("submit_stored") == SHIFT).fill_null(True)
    return same_user & same_wait & _agree("nodes") & _agree("state")


def _by_id(rows: pl.DataFrame) -> pl.DataFrame:
    """Repeat each row for both of its ids, spelt plainly: 012[3].server is 12_3."""
    ids = pl.concat([rows.with_columns(id="job"), rows.with_columns(id="label").drop_nulls("id")])
    plain = col("id").str.replace(r"^0*(\d[^.]*)(?:\.[A-Za-z].*)?$", "$1").str.replace(r"\[(\d+)\]$", "_$1")
    return ids.with_columns(id=plain, length=col("end") - col("start"))


def _under_same_id(fresh: pl.DataFrame, others: pl.DataFrame, timezones: Sequence[str]) -> pl.DataFrame:
    pairs = _by_id(fresh).join(_by_id(others), on=["id", "length", "cores"], suffix="_stored")
    pairs = pairs.filter(_alike(), SHIFT % ZONE_STEP == 0, SHIFT.abs() <= WIDEST_SHIFT)
    # A job may be requeued twice after the same time.
    pairs = pairs.filter((SHIFT == 0) | ~pl.any_horizontal(col("state", "state_stored").is_in(MAY_RETURN)))
    # Merging replaces a run of the same job if the two overlap, or if the site's time zone was changed.
    starts = pairs.select("start", "start_stored").iter_rows()
    rezoned = pl.Series([stored in in_other_zones(start, timezones) for start, stored in starts], dtype=pl.Boolean)
    elsewhere = col("cluster") != col("cluster_stored")
    merges = ~elsewhere & (col("job") == col("job_stored")) & ((SHIFT.abs() < col("length")) | pl.lit(rezoned))
    # Only a file can have times with no zone.
    from_a_file = pl.any_horizontal(col("imports", "imports_stored").is_not_null())
    direction = pl.when(SHIFT > 0).then(pl.lit("earlier")).otherwise(pl.lit("later"))
    hours = (SHIFT.abs() / HOUR).cast(pl.String).str.strip_suffix(".0")
    how = (
        pl.when(elsewhere)
        .then(pl.format("under cluster {}; is this the right cluster?", "cluster_stored"))
        .when(SHIFT != 0)
        .then(pl.format("exactly {} h {}; was one of the logs written in another time zone?", hours, direction))
        .otherwise(pl.format("as job {}; spell the ids alike", "job_stored"))
    )
    return _problems(pairs.filter(~merges, (SHIFT == 0) | from_a_file), how)


def _under_task_id(fresh: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Pair array tasks that have only their label, such as 100_1, with runs that have only a raw id, such as 101."""
    number = col("job").str.extract(r"^(\d+)").cast(pl.Int64, strict=False)
    label_only, raw_only = col("job") == col("label"), col("label").is_null() & col("job").str.contains(r"^\d+$")
    key, has_nodes = ["start", "end", "cores"], (col("nodes") != "") & (col("nodes_stored") != "")

    def pairs(ours: pl.Expr, theirs: pl.Expr, highest: bool) -> pl.DataFrame:
        # Many tasks of an array may be alike, and one of them is enough to pair with.
        ranked = others.filter(theirs).with_columns(number=number).sort("number", descending=highest)
        one_each = ranked.unique([*key, "nodes", "person_id"], keep="first")
        return (
            fresh.filter(ours)
            .with_columns(number=number)
            .join(one_each, on=key, suffix="_stored", coalesce=False)
            .filter(_alike(), has_nodes | (col("project_id") == col("project_id_stored")))
        )

    # A task's raw id is never below its array's.
    found = [
        pairs(label_only, raw_only, highest=True).filter(col("number") <= col("number_stored")),
        pairs(raw_only, label_only, highest=False).filter(col("number") >= col("number_stored")),
    ]
    how = pl.format("as job {}, which may be its other id; dump the log with both of a task's ids", "job_stored")
    return _problems(pl.concat(found), how)


def _problems(pairs: pl.DataFrame, how: pl.Expr) -> pl.DataFrame:
    source = pl.format(" by import {}", col("imports_stored").str.replace_all(",", " and ")).fill_null("")
    return pairs.select("line", problem=pl.format("job {} is already stored{}, {}", "job", source, how))
