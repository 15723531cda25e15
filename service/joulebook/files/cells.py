"""Rows of text from a file, turned into values one column at a time."""

from collections.abc import Sequence
from itertools import product

import polars as pl

from joulebook.core.accounting.units import SECOND
from joulebook.files import numbers, repeated_hour, times
from joulebook.files.outcome import Outcome
from joulebook.files.rows import Rows
from joulebook.support.fields import MAX_NAME, PRINTABLE

col = pl.col
FLAGS = dict.fromkeys(["true", "yes", "1"], True) | dict.fromkeys(["false", "no", "0"], False)
# How R, pandas, databases, spreadsheets and people write that a value is missing.
MISSING = r"(?i)^(?:na|nan|nat|n/a|n\.a\.|<na>|null|none|\\N|#n/a|#nv|-)$"
_CAME_TWICE = "start, end: clocks in {} went back, so this hour came twice; give times with a UTC offset"


class Cells(Rows):
    """An empty cell is null, and so is every cell of a column that the file lacks."""

    def __init__(self, frame: pl.DataFrame, usual_mark: str = ".", unended_line: int | None = None) -> None:
        super().__init__(frame)
        self._usual_mark = usual_mark
        self.unended_line = unended_line  # the file's last, if it stops in a value with no line break after it

    def text(self, field: str) -> pl.Expr:
        return col(field) if field in self.frame else pl.lit(None, pl.String).alias(field)

    def _column(self, field: str) -> pl.Series:
        return self.frame.with_columns(self.text(field))[field]

    def empty_missing(self, *fields: str) -> None:
        """Empty the cells that say `NA` or the like. Numbers, times and flags are always read so, but names are not."""
        self.set(**{field: pl.when(~self.text(field).str.contains(MISSING)).then(self.text(field)) for field in fields})

    def distrust_unended_line(self, outcome: Outcome) -> None:
        """Mark a last line as `may_be_cut`, and set its `revised_at` so that any whole or longer line overrules it."""
        if self.unended_line:
            outcome.note(
                f"line {self.unended_line} has no line break after it, so it may be cut short, and overrules nothing "
                "that a whole line gave. If it is whole, add a line break"
            )
        self.set(may_be_cut=col("line") == (self.unended_line or 0))
        length = pl.sum_horizontal(col(pl.String).str.len_chars()).cast(pl.Int64)  # far below any real instant
        self.set(revised_at=pl.when("may_be_cut").then(length if self.unended_line else pl.lit(0, pl.Int64)))

    def name(self, field: str, default: str | None = None) -> None:
        self.set(**{field: self.text(field).fill_null(pl.lit(default, pl.String))})
        fits = col(field).str.contains(PRINTABLE) & (col(field).str.len_chars() <= MAX_NAME)
        self.expect(field, fits, f"a name of at most {MAX_NAME} printable characters, in UTF-8")

    def flag(self, field: str, default: bool | None = False) -> None:
        self.empty_missing(field)
        value = self.text(field).str.to_lowercase().replace_strict(FLAGS, default=None)
        self.expect(field, self.text(field).is_null() | value.is_not_null(), "true or false")
        self.set(**{field: value.fill_null(pl.lit(default, pl.Boolean))})

    def number(self, *fields: str, counts: Sequence[str] = ()) -> None:
        """Read columns of numbers. Pass all of a file's numeric fields at once, as one may show another's decimal mark.

        The `counts` are seldom fractions, so 1.024 in one of them is refused unless the file shows its decimal mark.
        """
        self.empty_missing(*fields)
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
            self.empty_missing(field)
            text = self._column(field)
            spelt = times.respelled(text, str(form))
            self.expect(field, text.is_null() | spelt.is_not_null(), f"a time of the form {form}")
            self.set(**{field: spelt})

    def _parse_times(self, fields: list[str], timezone: str | None) -> list[pl.DataFrame]:
        self.empty_missing(*fields)
        size = len(self.frame)
        parsed = times.parse(pl.concat([self.frame[field] for field in fields]), timezone)
        return [parsed.slice(k * size, size) for k in range(len(fields))]

    def _refuse_unread(self, field: str, parsed: pl.DataFrame) -> None:
        unread = self.frame[field].is_not_null() & parsed["early"].is_null()
        for why in parsed["why"].filter(unread).unique():
            self.expect(field, ~(unread & (parsed["why"] == why)), why)

    def _times(self, fields: list[str], timezone: str | None) -> list[pl.DataFrame]:
        found = self._parse_times(fields, timezone)
        for field, parsed in zip(fields, found, strict=True):
            self._refuse_unread(field, parsed)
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

    def periods(self, timezone: str | None, series: Sequence[str] = ()) -> None:
        """Read the `start` and `end` of periods that follow one another, whose order settles a change of clocks.

        If the file has several series of periods, the columns in `series` tell them apart.
        """
        which = self.frame.select(pl.struct(col("line") * 0, *map(self.text, series)).hash()).to_series()
        start, end = self._parse_times(["start", "end"], timezone)
        start, end = repeated_hour.settle_periods(start, end, which, timezone)
        self._refuse_unread("start", start)
        self._refuse_unread("end", end)
        self._choose_span(start, end, None, f"{_CAME_TWICE.format(timezone)}, or give both hours, in order")

    def span(
        self, timezone: str | None, length: pl.Expr | None = None, others: Sequence[str] = (), by_order: bool = False
    ) -> None:
        """Read `start` and `end`. In the hour that comes twice in autumn, their order or `length` (ms) may show which.

        `others` are read as by `time`, but in the same pass, so that any of the columns can show whether the day or the
        month comes first. With `by_order`, the order of the rows counts too, if they are sorted by start or by end.
        """
        start, end, *rest = self._times(["start", "end", *others], timezone)
        self.set(**{field: parsed["early"] for field, parsed in zip(others, rest, strict=True)})
        if by_order:
            start, end = repeated_hour.settle_sorted(start), repeated_hour.settle_sorted(end)
        self._choose_span(start, end, length, f"{_CAME_TWICE.format(timezone)} (for sacct, set SLURM_TIME_FORMAT=%s)")

    def _choose_span(self, start: pl.DataFrame, end: pl.DataFrame, length: pl.Expr | None, refusal: str) -> None:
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
            self.refuse(doubtful & ~settled & ~free, refusal)
            first, last = (
                pl.when(doubtful & settled).then(choice.list.get(k)).otherwise(t) for k, t in enumerate([first, last])
            )
        self.set(start=first, end=last)
