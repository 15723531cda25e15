"""CSV in UTF-8."""

from collections.abc import Iterable, Sequence
from typing import IO

import polars as pl

from joulebook.features.billing.formats.table import inert, tables
from joulebook.features.billing.selection import Selection

SUFFIX, MEDIA_TYPE = "csv", "text/csv; charset=utf-8"


def write(selections: Sequence[Selection], file: IO[bytes]) -> None:
    write_tables(tables(selections), file)


def write_tables(parts: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    for k, table in enumerate(parts):
        text = table.with_columns(inert(pl.col(pl.String))).write_csv(
            include_header=k == 0, datetime_format="%Y-%m-%dT%H:%M:%S%.f+00:00"
        )
        file.write(text.encode())
