"""The columns that CSV, XLSX and Parquet share."""

from collections.abc import Iterator, Sequence

import polars as pl

from joulebook.books.facts.runs.ids import run_id
from joulebook.features.billing.money import ADJUSTED, COST, digits
from joulebook.features.billing.postings import NO_LINES
from joulebook.features.billing.selection import Selection
from joulebook.features.reports.figures import CHARGE, FIGURES, QUALITY, joules

col = pl.col
INSTANT = pl.Datetime("ms", "UTC")
OF_RUN = {
    "run_id": run_id(),
    "job_id": pl.coalesce("label", "job"),
    "cluster": col("cluster"),
    "user": col("user"),
    "project": col("project"),
    "start": col("began").cast(INSTANT),
    "end": col("ended").cast(INSTANT),
    "quality": pl.when((col("used") == col("month")) | (col("runs") > 0)).then(QUALITY),  # null for a correction
}
OF_LINE = {"project": col("project"), "runs": col("runs")}
OF_BOTH = {
    "charge": CHARGE,
    "unit": col("unit"),
    **{name: figure for name, figure in FIGURES.items() if not name.endswith("_share")},
    "metered_j": joules(col("metered_uwh")),
    "adjusted": ADJUSTED,
    "price": col("price").replace("", None).cast(pl.Float64),
    "cost": digits(COST).cast(pl.Float64),
    "currency": col("currency").replace("", None),
    **{name: col(name) for name in ("site", "machine", "cost_centre", "month", "used")},
    "correction": col("used") < col("month"),
    "statement": col("number"),
    "provisional": col("provisional"),
}
_TEXTS = dict.fromkeys(["cluster", "job", "label", "job_name", "user", "project", "cost_centre", "number"], pl.String)
NO_ROWS = pl.DataFrame(
    schema={**NO_LINES.schema, **_TEXTS, "began": pl.Int64, "ended": pl.Int64, "provisional": pl.Boolean}
)


def shown(rows: pl.DataFrame, by_run: bool) -> pl.DataFrame:
    return rows.select(**OF_RUN, **OF_BOTH, job_name="job_name") if by_run else rows.select(**OF_LINE, **OF_BOTH)


def tables(selections: Sequence[Selection]) -> Iterator[pl.DataFrame]:
    """Yield the export's rows in tables. The first is empty, so that a month with no runs still has its columns."""
    yield shown(NO_ROWS, selections[0].by_run)
    for selection in selections:
        yield from (shown(rows, selection.by_run) for rows in selection.rows())


def inert(text: pl.Expr) -> pl.Expr:
    """Put a quote before text that a spreadsheet would take for a formula.

    Do so after semicolons too, as spreadsheets in some countries split at those.
    """
    return text.str.replace_all(r"(^|;)(\s*[=+\-@\t\r\n\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])", "$1'$2")
