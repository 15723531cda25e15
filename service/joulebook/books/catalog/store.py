"""The stored versions of sites, machines and tariffs."""

import threading
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection, func, select

from joulebook.books.catalog.tables import definitions
from joulebook.core.accounting.catalog import Catalog, Version
from joulebook.core.accounting.floors import Floor
from joulebook.core.accounting.model import Fit
from joulebook.core.accounting.specs import Machine, Partition, Site, Tariff
from joulebook.support import clock
from joulebook.support.errors import Invalid

ADAPTERS: dict[str, TypeAdapter[Any]] = {
    "site": TypeAdapter(Site),
    "machine": TypeAdapter(Machine),
    "partition": TypeAdapter(Partition),
    "fit": TypeAdapter(Fit),
    "floor": TypeAdapter(Floor),
    "tariffs": TypeAdapter(tuple[Tariff, ...]),
}


class _Definition(NamedTuple):
    id: int
    kind: str
    name: str
    since: int
    spec: str
    retired: bool


_parsing = threading.Lock()
_ALL = select(*definitions.c[_Definition._fields]).order_by(definitions.c.id)


def load_catalog(conn: Connection, allow_empty: bool = False) -> Catalog:
    rows = tuple(map(tuple, conn.execute(_ALL)))
    with _parsing:  # requests that arrive together parse the catalog only once
        catalog = _parse(rows)
    if not catalog.sites and not allow_empty:
        raise Invalid("no site is defined yet; run: joulebook apply site.toml")
    return catalog


# The cache saves expanding every hostlist again. Its key is the rows themselves, so it is never out of date.
@lru_cache(maxsize=4)
def _parse(rows: tuple[tuple[Any, ...], ...]) -> Catalog:
    versions: dict[str, list[Version[Any]]] = {kind: [] for kind in ADAPTERS}
    for row in map(_Definition._make, rows):
        spec = ADAPTERS[row.kind].validate_json(row.spec)
        versions[row.kind].append(Version(row.id, row.name, row.since, spec, row.retired))
    return Catalog(
        versions["site"],
        versions["machine"],
        versions["tariffs"],
        versions["fit"],
        versions["floor"],
        versions["partition"],
    )


def add_definition(
    conn: Connection, kind: str, name: str, since: int, spec: object, *, by: str, at: int, retired: bool = False
) -> None:
    """Store a new version that holds from `since`, with who applied it and when."""
    row = {"kind": kind, "name": name, "since": since, "spec": ADAPTERS[kind].dump_json(spec).decode()}
    conn.execute(definitions.insert().values(**row, retired=retired, applied_by=by, applied_at=at))


def last_definition(conn: Connection) -> int:
    """Return the id of the newest definition, or 0."""
    return conn.scalar(select(func.max(definitions.c.id))) or 0


def earlier_applies(conn: Connection) -> list[int]:
    """Return the id of the first definition that each apply stored, newest first."""
    first = func.min(definitions.c.id)
    applied = select(first).where(definitions.c.kind.in_(["site", "machine", "partition", "tariffs"]))
    return list(conn.scalars(applied.group_by(definitions.c.applied_at).order_by(first.desc())))


def timezones(conn: Connection) -> dict[str, str]:
    """The name of each site's time zone, as it is now."""
    sites = load_catalog(conn, allow_empty=True).at(clock.now()).sites
    return {name: version.spec.timezone for name, version in sites.items()}
