"""Feeds, which say which provider serves each signal of a zone.

Unlike the rest of the site file they are not dated, because no charge depends on where a value was fetched.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from sqlalchemy import ColumnElement, Connection, select

from joulebook.books.facts.grid.series import Signal
from joulebook.books.intake.grid.providers import PROVIDERS
from joulebook.books.intake.grid.providers.base import Provider
from joulebook.books.intake.grid.tables import feeds
from joulebook.core.accounting.specs import Spec, Zone
from joulebook.support import clock
from joulebook.support.errors import Invalid
from joulebook.support.fields import Day, Text
from joulebook.support.http import is_safe

Key = tuple[str, Signal]  # a zone and one of its signals
URL = r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~-]*)?"


def _known(provider: str) -> str:
    if provider not in PROVIDERS:
        raise ValueError(f"expected one of {', '.join(PROVIDERS)}")
    return provider


class Feed(Spec, coerce_numbers_to_str=True):
    zone: Zone
    provider: Annotated[str, AfterValidator(_known)]
    signals: tuple[Signal, ...] = ()
    region: Text | None = None
    basis: str | None = None
    url: str | None = None
    since: Day | None = Field(None, alias="from")
    every_minutes: int = Field(15, ge=1, le=720)
    refetch_days: int = Field(3, ge=1, le=30)

    @model_validator(mode="after")
    def _suits_the_provider(self) -> Self:
        try:
            provider = self.open()
        except Invalid as error:
            raise ValueError(str(error)) from None
        if lacking := set(self.signals) - set(provider.signals):
            raise ValueError(f"signals: {provider.source} has no {min(lacking)}, only {', '.join(provider.signals)}")
        if provider.needs_region and not self.region:
            raise ValueError(f"region: expected {provider.source}'s name for the grid, such as CAISO_NORTH")
        # These messages do not repeat the URL, in case someone has put a password in it.
        if not re.fullmatch(URL, url := self.url or provider.url):
            raise ValueError("url: expected https://HOST/PATH, with no user, password or query")
        if provider.secrets and not is_safe(url):
            raise ValueError("url: expected https, or the key would travel in the clear")
        return self

    def open(self) -> Provider:
        return PROVIDERS[self.provider](self.zone, self.region, self.basis)

    @property
    def keys(self) -> list[Key]:
        usual = [signal for signal in PROVIDERS[self.provider].signals if signal != "price"]
        return [(self.zone, signal) for signal in self.signals or usual]


def row_of(key: Key) -> ColumnElement[bool]:
    return (feeds.c.zone == key[0]) & (feeds.c.signal == key[1])


def load_feeds(conn: Connection) -> dict[Key, Feed]:
    rows = conn.execute(select(feeds.c.zone, feeds.c.signal, feeds.c.spec).order_by(*feeds.primary_key))
    return {(row.zone, row.signal): Feed.model_validate_json(row.spec) for row in rows}


def replace_feeds(
    conn: Connection, given: Sequence[Feed], others_zones: set[str]
) -> Iterator[tuple[Key, Literal["added", "changed", "retired"]]]:
    """Store a site file's feeds, and yield what changed.

    `others_zones` are the zones of sites from other files. Their feeds stay, unless this file has feeds for them.
    """
    old = load_feeds(conn)
    new = {key: feed.model_copy(update={"signals": key[1:]}) for feed in given for key in feed.keys}
    kept = others_zones - {feed.zone for feed in given}
    for key in sorted(old.keys() | new.keys()):
        if key[0] in kept or (key in old and key in new and old[key].model_dump() == new[key].model_dump()):
            continue
        conn.execute(feeds.delete().where(row_of(key)))
        if key in new:
            state = {"asked": "[]", "redo": "[]", "asked_since": clock.now(), "due": 0, "not_before": 0, "failures": 0}
            conn.execute(feeds.insert().values(zone=key[0], signal=key[1], spec=new[key].model_dump_json(), **state))
        yield key, "retired" if key not in new else "changed" if key in old else "added"
