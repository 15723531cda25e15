"""Rows of text from a file, turned into values one column at a time."""

from collections.abc import Sequence
from itertools import product

import polars as pl

from joulebook.core.accounting.units import SECOND
from joulebook.files import numbers, times
from joulebook.files.rows import Rows
from joulebook.support.fields import MAX_NAME, PRINTABLE

col = pl.col
FLAGS = dict.fromkeys(["true", "yes", "1"], True) | dict.fromkeys(["false", "no", "0"], False)


class Cells(Rows):
    """An empty cell is null, and so is every cell of a column that the file lacks."""

    def __init__(self, frame: pl.DataFrame, usual_mark: str = ".") -> None:
        super().__init__(frame)
        self._usual_mark = usual_mark

    def text(self, field: str) -> pl.Expr:
        return col(field) if field in self.frame else pl.lit(None, pl.String).alias(field)

    def _column(self, field: str) -> pl.Series:
        return self.frame.with_columns(self.text(field))[field]

    def name(self, field: str, default: str | None = None) -> None:
        self.set(**{field: self.text(field).fill_null(pl.lit(default, pl.String))})
        fits = col(field).str.contains(PRINTABLE) & (col(field).str.len_chars() <= MAX_NAME)
        self.expect(field, fits, f"a name of at most {MAX_NAME} printable characters, in UTF-8")

    def flag(self, field: str) -> None:
        value = self.text(field).str.to_lowercase().fill_null("false").replace_strict(FLAGS, default=None)
        self.expect(field, value.is_not_null(), "true or false")
        self.set(**{field: value})

    def number(self, *fields: str, counts: Sequence[str] = ()) -> None:
        """Read columns of numbers. Pass all of a file's numeric fields at once, as one may show another's decimal mark.

        The `counts` are seldom fractions, so 1.024 in one of them is refused unless the file shows its decimal mark.
        """
        columns = [self._column(field) for field in fields]
        mark = numbers.decimal_mark(pl.concat(columns))
        for field, text in zip(fields, columns, strict=True):
            value = text.cast(pl.Float64, strict=False)
            if field in counts and mark is None:
                self.expect(field, ~text.str.contains(numbers.EITHER).fill_null(False), "a count with no mark in it")
            if value.null_count() > text.null_count() or (mark or self._usual_mark) == ",":
                value, ambiguous = numbers.parse(text, mark, self._usual_mark)
                self.expect(field, text.is_null() | ~ambiguous, "a number whose mark cannot be a thousands separator")
            self.expect(field, text.is_null() | value.is_finite(), "a number")
            self.set(**{field: value})

    def respell(self, fields: Sequence[str], form: str | None) -> None:
        """Turn times in a strftime `form`, if the user gave one, into ISO 8601."""
        for field in fields if form else ():
            text = self._column(field)
            spelt = times.respelled(text, str(form))
            self.expect(field, text.is_null() | spelt.is_not_null(), f"a time of the form {form}")
            self.set(**{field: spelt})

    def _times(self, fields: list[str], timezone: str | None) -> list[pl.DataFrame]:
        size = len(self.frame)
        columns = [self._column(field) for field in fields]
        parsed = times.parse(pl.concat(columns), timezone)
        found = [parsed.slice(k * size, size) for k in range(len(fields))]
        for field, text, part in zip(fields, columns, found, strict=True):
            unread = text.is_not_null() & part["early"].is_null()
            for why in part["why"].filter(unread).unique():
                self.expect(field, ~(unread & (part["why"] == why)), why)
        return found

    def time(self, field: str, timezone: str | None) -> None:
        """Read a column of times. In the hour that comes twice when clocks go back, it takes the first."""
        (parsed,) = self._times([field], timezone)
        self.set(**{field: parsed["early"]})

    def days(self, *fields: str) -> None:
        """Read columns of dates as they are written, dropping any time of day or UTC offset."""
        self.set(**{field: self.text(field).str.replace(r"(?:T|,? +)\d\d?:\d\d.*", "") for field in fields})
        for field, parsed in zip(fields, self._times(list(fields), "UTC"), strict=True):
            self.set(**{field: parsed["early"].cast(pl.Datetime("ms")).dt.date()})

    def span(self, timezone: str | None, length: pl.Expr | None = None, others: Sequence[str] = ()) -> None:
        """Read `start` and `end`. In the hour that comes twice in autumn, their order or `length` (ms) may show which.

        `others` are read as by `time`, but in the same pass, so that any of the columns can show whether the day or the
        month comes first.
        """
        start, end, *rest = self._times(["start", "end", *others], timezone)
        self.set(**{field: parsed["early"] for field, parsed in zip(others, rest, strict=True)})
        doubtful = ((start["early"] != start["late"]) | (end["early"] != end["late"])).fill_null(False)
        first, last = pl.lit(start["early"]), pl.lit(end["early"])
        if doubtful.any():
            options = []
            for a, b in product(start.select("early", "late"), end.select("early", "late")):
                slack = pl.lit(b - a) - (0 if length is None else length)
                fits = (slack >= 0) if length is None else slack.abs() < 1800 * SECOND
                options.append(pl.when(fits).then(pl.concat_list(pl.lit(a), pl.lit(b))))
            choice = pl.coalesce(options)
            settled = choice.is_not_null() & pl.all_horizontal(o.is_null() | (o == choice) for o in options)
            # A job still running, or one that never ran, costs nothing in either hour.
            free = (
                end["early"].is_null() | start["early"].is_null() | (pl.lit(False) if length is None else length == 0)
            )
            self.refuse(
                doubtful & ~settled & ~free,
                f"start, end: clocks in {timezone} went back, so this hour came twice; "
                "give times with a UTC offset (for sacct, set SLURM_TIME_FORMAT=%s)",
            )
            first, last = (
                pl.when(doubtful & settled).then(choice.list.get(k)).otherwise(t) for k, t in enumerate([first, last])
            )
        self.set(start=first, end=last)
