"""Parquet."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import polars as pl

from joulebook.features.billing.formats.table import tables
from joulebook.features.billing.selection import Selection

SUFFIX, MEDIA_TYPE = "parquet", "application/vnd.apache.parquet"


def write(selections: Sequence[Selection], file: IO[bytes]) -> None:
    # Polars cannot append to a file, but it can join many without loading them.
    with tempfile.TemporaryDirectory() as directory:
        parts = []
        for k, table in enumerate(tables(selections)):
            parts.append(Path(directory, f"{k}.parquet"))
            table.write_parquet(parts[-1], compression="lz4", statistics=False)
        pl.scan_parquet(parts, glob=False).sink_parquet(file, row_group_size=50_000)
