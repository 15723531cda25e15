"""The stored versions of sites, machines and tariffs."""

import threading
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from joulebook.books.catalog.tables import definitions
from joulebook.core.accounting.catalog import Catalog, Version
from joulebook.core.accounting.model import Fit
from joulebook.core.accounting.specs import Machine, Site, Tariff
from joulebook.support.errors import Invalid

ADAPTERS: dict[str, TypeAdapter[Any]] = {
    "site": TypeAdapter(Site),
    "machine": TypeAdapter(Machine),
    "fit": TypeAdapter(Fit),
    "tariffs": TypeAdapter(tuple[Tariff, ...]),
}
_turn = threading.Lock()
_ALL = select(*definitions.c["id", "kind", "name", "since", "spec", "retired"]).order_by(definitions.c.id)


def load_catalog(conn: Connection, allow_empty: bool = False) -> Catalog:
    rows = tuple(map(tuple, conn.execute(_ALL)))
    with _turn:  # so that requests which come together share one
        catalog = _parse(rows)
    if not catalog.sites and not allow_empty:
        raise Invalid("no site is defined yet; run: joulebook apply site.toml")
    return catalog


# Keyed by content, so it is never out of date; it saves expanding every hostlist again.
@lru_cache(maxsize=4)
def _parse(rows: tuple[tuple[Any, ...], ...]) -> Catalog:
    versions: dict[str, list[Version[Any]]] = {kind: [] for kind in ADAPTERS}
    for id_, kind, name, since, spec, retired in rows:
        versions[kind].append(Version(id_, name, since, ADAPTERS[kind].validate_json(spec), retired))
    return Catalog(versions["site"], versions["machine"], versions["tariffs"], versions["fit"])
