"""What a provider is: how to ask it for a period, and how to read its replies and downloads."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import polars as pl
from pydantic import TypeAdapter, ValidationError

from joulebook.books.facts.grid.series import SCHEMA, Signal
from joulebook.books.intake.grid.http import Http
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.files.rows import Rows
from joulebook.support import clock
from joulebook.support.errors import Invalid
from joulebook.support.fields import describe_all

T = TypeVar("T")


class Point(NamedTuple):
    """One value: in g/kWh, or for a price in `basis`, a currency, per kWh. A value of None is a gap."""

    signal: Signal
    start: int
    end: int
    value: float | None
    basis: str
    estimated: bool = False


@dataclass
class Provider(ABC):
    zone: str
    region: str | None = None  # the provider's own name for the place
    basis: str | None = None
    warnings: set[str] = field(default_factory=set)  # what its replies have said that an admin should know

    source: ClassVar[str]
    url: ClassVar[str]
    signals: ClassVar[tuple[Signal, ...]]
    bases: ClassVar[tuple[str, ...]]  # the first is the default
    country: ClassVar[str | None] = None  # if it covers only one
    needs_region: ClassVar[bool] = False
    secrets: ClassVar[tuple[str, ...]] = ()  # environment variables
    longest: ClassVar[int]  # the longest period that `fetch` may be asked for, in ms
    fetches_a_poll: ClassVar[int] = 40

    forms: ClassVar[list[list[str]]] = []  # the sets of columns that identify its CSV files
    optional: ClassVar[list[str]] = []

    def __post_init__(self) -> None:
        if self.country not in (None, self.zone.partition("-")[0]):
            raise Invalid(f"{self.source} covers only {self.country}, not {self.zone}")
        self.basis = self.basis or self.bases[0]
        if self.basis not in self.bases:
            raise Invalid(f"basis: expected {' or '.join(self.bases)} for {self.source}, got {self.basis!r}")

    @abstractmethod
    def fetch(self, http: Http, signal: Signal, start: int, end: int) -> Iterator[Point]:
        """Yield the values between two whole hours. They may come in any order, repeat, or lie outside the period."""

    @staticmethod
    @abstractmethod
    def recognises(reply: dict[str, Any]) -> bool:
        """Whether a saved reply came from this provider."""

    @abstractmethod
    def parse(self, reply: Any) -> Iterator[Point]:
        """Read a reply, live or saved."""

    def read(self, cells: Cells, outcome: Outcome) -> None:
        """Set `start`, `end`, `value` and `estimated` from a CSV in one of its `forms`."""
        raise Invalid(f"{self.source} has no CSV")

    def rows(self, points: Iterable[Point], signal: Signal) -> Rows:
        """One signal's points as numbered rows. If two are for the same period, the later one is kept."""
        schema = {"signal": pl.String} | {name: SCHEMA[name] for name in Point._fields[1:]}
        frame = pl.DataFrame(list(points), schema, orient="row").with_row_index("line", 1)
        frame = frame.filter(signal=signal).drop_nulls("value")
        frame = frame.unique(["start", "end", "basis"], keep="last", maintain_order=True)
        return Rows(frame.with_columns(source=pl.lit(self.source), revised_at=pl.lit(None, pl.Int64)))


def checked(shape: type[T], reply: Any) -> T:
    try:
        return TypeAdapter(shape).validate_python(reply)
    except ValidationError as error:
        raise Invalid(describe_all(error.errors(), most=3)) from None


def require_place(found: object, wanted: object) -> None:
    if wanted is not None and str(found).upper() != str(wanted).upper():
        raise Invalid(f"the values are for {found!s:.40}, not {wanted}")


def price_point(start: int, end: int, price: float | None, unit: str) -> Point:
    if not (found := re.fullmatch(r"([A-Z]{3}) ?/ ?MWh", unit)):
        raise Invalid(f"unit: expected one such as EUR/MWh, got {unit!r:.40}")
    return Point("price", start, end, None if price is None else price / 1000, found[1])


def stamp(instant: int, form: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return clock.moment(instant).strftime(form)
