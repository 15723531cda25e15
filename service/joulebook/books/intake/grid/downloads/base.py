"""What the reader of a download is given, and the steps that several of them take."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from joulebook.books.intake.grid.providers.energy_charts import bidding_zone, periods_from
from joulebook.core.accounting.units import HOUR
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.files.table import Header, heading, read_rows
from joulebook.support.errors import Invalid

col = pl.col


@dataclass(frozen=True)
class Download:
    header: Header
    lines: Iterator[str]  # those below the header
    name: str  # the file's
    zone: str
    region: str | None
    outcome: Outcome

    def chunks(self, columns: Mapping[str, int | None]) -> Iterator[Cells]:
        """Yield the rows, with a name for each column's position. A position of None is left out."""
        return read_rows(self.lines, self.header, {name: k for name, k in columns.items() if k is not None})

    def ours_among(self, areas: Collection[str]) -> list[str]:
        """Pick the bidding zones whose prices hold in our zone. There may be two, as DE-AT-LU became DE-LU in 2018."""
        wanted = {heading(bidding_zone(self.zone, self.region))}
        country = heading(self.region or self.zone.partition("-")[0])
        found = [area for area in areas if heading(area) in wanted or country in map(heading, _countries(area))]
        if not found:
            raise Invalid(
                f"the prices are for {', '.join(sorted(areas))[:200]}, not {self.region or self.zone}; "
                "if one of those is your bidding zone, name it with --region"
            )
        return sorted(found, key=lambda area: heading(area) not in wanted)


def _countries(area: str) -> list[str]:
    """The countries that lie wholly in a bidding zone: those of DE-LU or IE(SEM), but none for DK1 or IT-North."""
    whole = re.fullmatch(r"([A-Z]{2}(?:-[A-Z]{2})*)(?:\(SEM\))?", area)
    return whole[1].split("-") if whole else []


def position(titles: list[str], pattern: str) -> int | None:
    """Find the first title that matches a pattern, in any case."""
    return next((k for k, title in enumerate(titles) if re.fullmatch(pattern, title.strip(), re.IGNORECASE)), None)


def read_values(cells: Cells, *columns: str) -> None:
    """Set `value` to the first of the columns that has a number, and mark as `gap` the sound rows that have none."""
    cells.set(**{name: col(name).str.replace("\N{MINUS SIGN}", "-") for name in columns})
    cells.number(*columns)
    cells.set(value=pl.coalesce(columns))
    cells.set(gap=col("value").is_null() & col("problem").is_null())


def end_at_next_start(cells: Cells) -> None:
    """Give ends to the rows of a file that has only starts."""
    starts = cells.frame["start"].drop_nulls().unique().sort()
    if len(starts) > 2 and (starts.diff().drop_nulls() > HOUR).all():
        raise Invalid("expected a value for each hour or less, but the rows are further apart; download finer ones")
    ends = dict(periods_from(starts.to_list()))
    cells.set(end=col("start").replace_strict(ends, default=None, return_dtype=pl.Int64))


def as_prices(cells: Cells, source: str, currency: pl.Expr) -> Cells:
    """Finish rows whose `value` is for a MWh. A day's mean is only an estimate of each hour's price."""
    is_mean = col("end") - col("start") > HOUR
    cells.set(value=col("value") / 1000, basis=currency, source=pl.lit(source), estimated=is_mean)
    return cells
