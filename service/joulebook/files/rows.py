"""Rows that are being imported, each with its line number and the first problem found in it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Self

import polars as pl
from pydantic import BaseModel, ValidationError

from joulebook.support import clock
from joulebook.support.fields import describe_all

LATEST = 4_102_444_800_000  # the year 2100


class Rows:
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame if "problem" in frame else frame.with_columns(problem=pl.lit(None, pl.String))

    @classmethod
    def from_models(cls, model: type[BaseModel], items: Sequence[Any], schema: Mapping[str, Any]) -> Self:
        """Check the items of a request one by one, so that a bad item does not make the others fail."""
        rows = []
        for line, item in enumerate(items, 1):
            try:
                fields = vars(model.model_validate(item))
                row = {key: clock.instant(v) if isinstance(v, datetime) else v for key, v in fields.items()}
            except ValidationError as error:
                row = {"problem": describe_all(error.errors())}
            rows.append({"line": line, **row})
        return cls(pl.DataFrame(rows, {"line": pl.Int64, "problem": pl.String, **schema}))

    def set(self, **columns: pl.Expr | pl.Series) -> None:
        self.frame = self.frame.with_columns(**columns)

    def refuse(self, where: pl.Expr | pl.Series, reason: pl.Expr | str) -> None:
        wrong = self.frame.select(where & pl.col("problem").is_null()).to_series()
        if wrong.any():
            reason = pl.lit(reason) if isinstance(reason, str) else reason
            self.set(problem=pl.when(wrong).then(reason).otherwise("problem"))

    def expect(self, field: str, holds: pl.Expr | pl.Series, expected: str) -> None:
        """Refuse the rows in which `holds` is false or null."""
        value = pl.col(field) if field in self.frame else pl.lit(None)
        got = pl.format("'{}'", value.cast(pl.String).str.head(80).str.replace_all(r"\p{Cc}", "?"))
        self.refuse(~holds.fill_null(False), pl.lit(f"{field}: expected {expected}, got ") + got.fill_null("nothing"))

    def require_span(self, open_ended: bool = False) -> None:
        self.refuse(pl.col("start").is_null(), "start: expected a time, got nothing")
        if not open_ended:
            self.refuse(pl.col("end").is_null(), "end: expected a time, got nothing")
        for field in ("start", "end"):
            self.refuse(~pl.col(field).is_between(0, LATEST), f"{field}: expected a time between 1970 and 2100")
        self.refuse(pl.col("end") < pl.col("start"), "end: expected a time that is not before start")
