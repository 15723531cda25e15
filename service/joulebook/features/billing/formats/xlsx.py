"""A workbook with the statements, their lines and, if there are not too many, the runs."""

from collections.abc import Mapping, Sequence
from typing import IO, Any

import polars as pl
from xlsxwriter import Workbook

from joulebook.features.billing.formats.table import OF_PROJECT, amounts_due, lines, tables
from joulebook.features.billing.selection import Selection

SUFFIX, MEDIA_TYPE = "xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
MAX_RUNS = 100_000  # a sheet could hold a million, but that takes minutes to write
OWN_RUNS = "Runs has only your own runs in projects that you do not manage. The other sheets cover the whole project."
TOO_MANY = f"Over {MAX_RUNS:,} runs, so Lines sums them up. For each run, export one project, or CSV or Parquet."


def write(selections: Sequence[Selection], file: IO[bytes]) -> None:
    sheets, note = {}, None
    if selections[0].by_run:
        if (runs := _runs(selections)) is None:
            note = TOO_MANY
        else:
            sheets["Runs"] = runs
            note = OWN_RUNS if any(selection.own_runs_only for selection in selections) else None
    sheets["Lines"] = pl.concat(lines(selection) for selection in selections)
    statements = pl.concat(amounts_due(selection) for selection in selections)
    sheets["Statements"] = statements.filter(OF_PROJECT)
    sheets["Cost centres"] = statements.filter(~OF_PROJECT).drop("project")
    if note:
        sheets["Note"] = pl.DataFrame({note: []})
    write_sheets(sheets, file)


def write_sheets(sheets: Mapping[str, pl.DataFrame], file: IO[bytes]) -> None:
    with Workbook(file, {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, table in sheets.items():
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
        money = book.add_format({"num_format": "0.00##"}) if column.name == "due" else None
        sheet.set_column(k, k, min(max(len(column.name), longest) + 4, 40), money)  # type: ignore[operator]
    for row, values in enumerate(table.iter_rows(), 1):
        for k, value in enumerate(values):
            if value is not None:
                writers[k](row, k, value)
    if len(table):
        sheet.autofilter(0, 0, len(table), table.width - 1)
