"""What became of the rows of an import or a request."""

from dataclasses import dataclass, field

import polars as pl
from typing_extensions import TypedDict

from joulebook.files.rows import Rows

MAX_LISTED = 1000


class Refusal(TypedDict):
    """`line` counts from 1: the lines of a file, or the items of a request."""

    line: int
    reason: str


class Imported(TypedDict):
    stored: int
    unchanged: int
    refused: int
    refusals: list[Refusal]
    notes: list[str]


@dataclass
class Outcome:
    """The running counts of an import."""

    stored: int = 0
    unchanged: int = 0
    refused: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def keep(self, rows: Rows) -> pl.DataFrame:
        """Record the refused rows, and return the rest."""
        bad = rows.frame.filter(pl.col("problem").is_not_null())
        self.refused += len(bad)
        listed = bad.select("line", "problem").head(MAX_LISTED - len(self.refusals))
        self.refusals += [Refusal(line=line, reason=reason) for line, reason in listed.iter_rows()]
        self.refusals.sort(key=lambda refusal: refusal["line"])
        return rows.frame.filter(pl.col("problem").is_null())

    def count(self, stored: int, of: int) -> None:
        self.stored += stored
        self.unchanged += of - stored

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_LISTED:
            self.notes.append(text)

    def summary(self) -> Imported:
        return Imported(
            stored=self.stored, unchanged=self.unchanged, refused=self.refused, refusals=self.refusals, notes=self.notes
        )
