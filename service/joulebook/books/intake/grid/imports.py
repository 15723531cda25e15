"""Files of intensities and prices: the providers' downloads and saved replies, and our own CSV."""

import codecs
import json
from collections.abc import Iterator
from copy import copy
from itertools import chain, islice
from typing import BinaryIO, get_args

import polars as pl
from pydantic import BaseModel

from joulebook.books.facts.grid.series import Signal
from joulebook.books.intake.grid.downloads import DOWNLOADS
from joulebook.books.intake.grid.downloads.base import Download
from joulebook.books.intake.grid.http import MAX_REPLY
from joulebook.books.intake.grid.providers import PROVIDERS
from joulebook.books.intake.grid.providers.base import Provider
from joulebook.books.intake.grid.store import Basis
from joulebook.core.accounting.specs import Site, Zone
from joulebook.files import streams
from joulebook.files.cells import MISSING, Cells
from joulebook.files.outcome import Outcome
from joulebook.files.rows import Rows
from joulebook.files.table import HEADER_WITHIN, ColumnsLacking, lines, possible_headers, read_table
from joulebook.support.errors import Invalid
from joulebook.support.fields import CURRENCY, IN_WORDS, Text

col = pl.col
KWH_IN = {"price_per_kwh": 1, "price_per_mwh": 1000}
OURS = [["start", "end", value] for value in ("g_per_kwh", *KWH_IN)]
FORMS = [*OURS, *(form for provider in PROVIDERS.values() for form in provider.forms)]
OPTIONAL = ["basis", "source", "estimated", "currency", *(name for p in PROVIDERS.values() for name in p.optional)]
Found = Iterator[tuple[Signal, Rows]]
Chunks = Iterator[tuple[Signal, Cells]]


class GridFile(BaseModel, extra="forbid"):
    """`region` is the provider's name for the place, where that is not the zone."""

    zone: Zone
    region: Text | None = None
    name: Text = "upload"


def read(file: BinaryIO, request: GridFile, sites: list[Site], outcome: Outcome) -> Found:
    """Yield a file's values, in any format that we know, ready for `store.check`. `sites` are the zone's sites."""
    content = streams.unpacked(file)
    is_json = content.peek().removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return _from_json(content, request) if is_json else _from_csv(content, request, sites, outcome)


def _from_json(file: BinaryIO, request: GridFile) -> Found:
    text = streams.text(file).read(MAX_REPLY + 1)
    if len(text) > MAX_REPLY:
        raise Invalid(f"a JSON file may have at most {MAX_REPLY // 2**20} MiB")
    try:
        reply = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"expected JSON: {error}") from None
    kind = next((provider for provider in PROVIDERS.values() if provider.recognises(reply)), None)
    if kind is None:
        names = ", ".join(provider.source for provider in PROVIDERS.values())
        raise Invalid(f"expected a reply with values from one of {names}, got the keys {list(reply)!r:.100}")
    provider = kind(request.zone, request.region)
    points = list(provider.parse(reply))
    for signal in get_args(Signal):
        if len((rows := provider.rows(points, signal)).frame):
            yield signal, rows


def _from_csv(file: BinaryIO, request: GridFile, sites: list[Site], outcome: Outcome) -> Found:
    for signal, cells in _any_csv(lines(file), request, sites, outcome):
        if cells.frame["gap"].any():
            outcome.note("rows with no value were left as gaps")
            cells.frame = cells.frame.filter(~col("gap"))
        cells.distrust_unended_line(outcome)
        yield signal, cells


def _any_csv(source: Iterator[str], request: GridFile, sites: list[Site], outcome: Outcome) -> Chunks:
    """Yield the rows of whichever CSV this is. Those that rightly have no value are marked as `gap`."""
    head = list(islice(source, HEADER_WITHIN))
    for header in possible_headers(head):
        if reader := next((reader for reader in DOWNLOADS if reader.recognises(header.titles)), None):
            below = chain(head[header.line :], source)
            download = Download(header, below, request.name, request.zone, request.region, outcome)
            yield from ((reader.SIGNAL, cells) for cells in reader.read(download))
            return
    try:
        for cells in read_table(chain(head, source), FORMS, OPTIONAL, outcome):
            if _has(cells, OURS):
                yield from _from_our_csv(cells, request.name, sites)
            else:
                kind = next(provider for provider in PROVIDERS.values() if _has(cells, provider.forms))
                yield "intensity", _from_providers_csv(cells, kind(request.zone, request.region), outcome)
    except ColumnsLacking as error:
        names = ", ".join(["ENTSO-E", "SMARD", *(provider.source for provider in PROVIDERS.values())])
        fault = "the header has no column of values" if error.lacking == ["g_per_kwh"] else error.fault
        raise Invalid(
            f"{fault}; expected start,end with g_per_kwh, price_per_kwh or price_per_mwh, as CSV in UTF-8, "
            f"or a download of intensities or day-ahead prices from one of {names}"
        ) from None


def _has(cells: Cells, forms: list[list[str]]) -> bool:
    return any(set(form) <= set(cells.frame.columns) for form in forms)


def _from_providers_csv(cells: Cells, provider: Provider, outcome: Outcome) -> Cells:
    cells.set(source=pl.lit(provider.source), basis=pl.lit(provider.basis))
    provider.read(cells, outcome)
    cells.set(gap=col("value").is_null() & col("problem").is_null())
    return cells


def _from_our_csv(cells: Cells, name: str, sites: list[Site]) -> Chunks:
    figures = [form[-1] for form in OURS if form[-1] in cells.frame]
    # `NA` says that there is no value, but an empty cell may be a slip, and is refused.
    gaps = cells.frame.select((col(figures).str.contains(MISSING) & col("problem").is_null()).fill_null(False))
    cells.empty_missing("basis", "source", "currency")
    cells.periods(_only({site.timezone for site in sites}), ["source", "basis", "currency"])
    cells.set(**{name: col(name).str.replace("\N{MINUS SIGN}", "-") for name in figures})  # as web pages show it
    cells.number(*figures)
    cells.flag("estimated")
    cells.name("source", default=name)
    if "g_per_kwh" in cells.frame:
        rows = copy(cells)
        basis = rows.text("basis").str.to_lowercase().str.replace_all("[ -]", "").fill_null("lifecycle")
        rows.set(value=col("g_per_kwh"), basis=basis, gap=gaps["g_per_kwh"])
        rows.expect("basis", col("basis").is_in(get_args(Basis)), "lifecycle, direct, unstated or marginal")
        yield "intensity", rows
    if price := next((name for name in KWH_IN if name in cells.frame), None):
        usual = pl.lit(_only({site.currency for site in sites}), pl.String)
        cells.set(value=col(price) / KWH_IN[price], currency=cells.text("currency").str.to_uppercase().fill_null(usual))
        cells.expect("currency", col("currency").str.contains(CURRENCY), IN_WORDS[CURRENCY])
        cells.set(basis=col("currency"), gap=gaps[price])
        yield "price", cells


def _only(found: set[str | None]) -> str | None:
    """The value that all the zone's sites share, or None if they differ."""
    return found.pop() if len(found) == 1 else None
