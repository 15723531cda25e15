"""Bulk inserts store every value as it was given."""

import polars as pl
import pytest

from joulebook.books.ledger.tables import terms
from joulebook.db import bulk


@pytest.mark.parametrize("text", ["", "'); DROP TABLE terms; --", 'zo\u00eb "?" %s'])
def test_columns_that_never_vary_are_stored_as_they_are(books, text):
    rows = pl.DataFrame({"id": range(1, 2 * bulk.MIN_ROWS_FOR_CONSTANTS)}).with_columns(
        **{name: pl.lit(-(2**62), pl.Int64) for name in ("site_id", "machine_id", "fit_id", "tariffs_id", "tariff")},
        factor=0.1 + 0.2,
        sources=pl.lit(text),
        edition=pl.lit(0, pl.Int64),
        price_sources=pl.lit("007"),
    )
    with books.db.write() as conn:
        bulk.insert(conn, terms, rows)
        assert bulk.load(conn, terms.select().order_by(terms.c.id)).select(rows.columns).equals(rows)
