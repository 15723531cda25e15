"""A workbook with the statements, their lines and, if there are not too many, the runs."""

from collections.abc import Sequence
from typing import IO, Any

import polars as pl
from xlsxwriter import Workbook

from joulebook.features.billing.formats.table import shown, tables
from joulebook.features.billing.selection import Selection

SUFFIX, MEDIA_TYPE = "xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
MAX_RUNS = 100_000  # a sheet could hold a million, but that takes minutes to write
HEADING = ["statement", "site", "month", "project", "cost_centre"]
DUE = dict.fromkeys(HEADING, pl.String) | {"due": pl.Float64, "currency": pl.String, "provisional": pl.Boolean}


def write(selections: Sequence[Selection], file: IO[bytes]) -> None:
    runs = _runs(selections) if selections[0].by_run else None
    lines = pl.concat(shown(selection.named(selection.lines), by_run=False) for selection in selections)
    due = [
        (s["number"], *(s[name] for name in HEADING[1:]), amount and float(amount), currency, s["number"] is None)  # type: ignore[literal-required]
        for selection in selections
        for s in selection.summaries
        for currency, amount in s["due"].items() or [(None, None)]
    ]
    statements = pl.DataFrame(due, DUE, orient="row")
    of_project = pl.col("project").is_not_null()
    sheets = {"Runs": runs, "Lines": lines, "Statements": statements.filter(of_project)}
    sheets["Cost centres"] = statements.filter(~of_project).drop("project")
    if runs is None and selections[0].by_run:
        note = f"Over {MAX_RUNS:,} runs, so Lines sums them up. For each run, export one project, or CSV or Parquet."
        sheets["Note"] = pl.DataFrame({note: []})
    with Workbook(file, {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, table in sheets.items():
            if table is not None:
                _sheet(book, name, table)


def _runs(selections: Sequence[Selection]) -> pl.DataFrame | None:
    found = []
    for table in tables(selections):
        found.append(table)
        if sum(map(len, found)) > MAX_RUNS:
            return None
    return pl.concat(found).with_columns(pl.col("start", "end").dt.replace_time_zone(None))


def _sheet(book: Any, name: str, table: pl.DataFrame) -> None:
    sheet = book.add_worksheet(name)
    sheet.write_row(0, 0, table.columns, book.add_format({"bold": True}))
    sheet.freeze_panes(1, 0)

    def write_text(row: int, k: int, text: str) -> None:
        if text.startswith("<r>"):  # XlsxWriter would take it for its own markup, and not escape it
            sheet.write_rich_string(row, k, text[0], text[1], text[2:])
        else:
            sheet.write_string(row, k, text)

    # By the column's type and never the cell's content, so that no text becomes a formula or a link.
    by_type = {pl.String: write_text, pl.Boolean: sheet.write_boolean, pl.Datetime: sheet.write_datetime}
    writers = [by_type.get(dtype.base_type(), sheet.write_number) for dtype in table.dtypes]
    for k, column in enumerate(table):
        longest = column.head(1000).cast(pl.String).str.len_chars().max() or 0
        sheet.set_column(k, k, min(max(len(column.name), longest) + 2, 40))  # type: ignore[operator]
    for row, values in enumerate(table.iter_rows(), 1):
        for k, value in enumerate(values):
            if value is not None:
                writers[k](row, k, value)
    if len(table):
        sheet.autofilter(0, 0, len(table), table.width - 1)
