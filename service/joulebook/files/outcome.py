"""What became of the rows of an import or a request."""

import polars as pl
from pydantic import BaseModel

from joulebook.files.rows import Rows

MAX_LISTED = 1000


class Refusal(BaseModel):
    """`line` counts from 1: the lines of a file, or the items of a request."""

    line: int
    reason: str


class Outcome(BaseModel):
    stored: int = 0
    unchanged: int = 0
    refused: int = 0
    refusals: list[Refusal] = []
    notes: list[str] = []

    def keep(self, rows: Rows) -> pl.DataFrame:
        """Record the refused rows, and return the rest."""
        bad = rows.frame.filter(pl.col("problem").is_not_null())
        self.refused += len(bad)
        listed = bad.select("line", "problem").head(MAX_LISTED - len(self.refusals))
        self.refusals += [Refusal(line=line, reason=reason) for line, reason in listed.iter_rows()]
        self.refusals.sort(key=lambda refusal: refusal.line)
        return rows.frame.filter(pl.col("problem").is_null())

    def count(self, stored: int, of: int) -> None:
        self.stored += stored
        self.unchanged += of - stored

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_LISTED:
            self.notes.append(text)
