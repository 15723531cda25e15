"""Project names that differ only in letter case are one project, because Slurm lowers them and other systems do not.

An earlier release may have stored two spellings at one site as two projects. These are *twins*. Each keeps its own
spelling until an admin joins them.
"""

from collections import defaultdict

import polars as pl
from sqlalchemy import Connection, bindparam, func, select

from joulebook.books.access.tables import aliases
from joulebook.books.catalog.store import load_catalog

a = aliases.c
_ALL = select(a.site, a.name, a.party_id).where(a.kind == "project")
_ALIKE = _ALL.where(func.lower(a.name) == bindparam("lower"))


def stored_as(conn: Connection, name: str) -> dict[str, str]:
    """Return how a project's name is spelt at each site that has it. Of twins, the older one is taken."""
    lower = name.lower()
    # SQLite lowers only ASCII.
    rows = conn.execute(_ALIKE, {"lower": lower}) if name.isascii() else conn.execute(_ALL)
    return {row.site: row.name for row in sorted(rows, key=lambda row: -row.party_id) if row.name.lower() == lower}


def respelt(conn: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    """Spell each row's `project` as it is stored at the row's `site`.

    A new project is spelt as a tariff spells it, so that the tariff applies, or else as in its first row.
    """
    stored = [(row.site, row.name) for row in conn.execute(_ALL.order_by(a.party_id))]
    given, exact = rows.select("site", "project").unique(maintain_order=True).rows(), set(stored)
    if exact.issuperset(given):
        return rows
    chosen: dict[tuple[str, str], str] = {}
    for site, name in (*stored, *in_tariffs(conn), *given):
        chosen.setdefault((site, name.lower()), name)
    spelt = [(site, name, name if (site, name) in exact else chosen[site, name.lower()]) for site, name in given]
    changes = pl.DataFrame(spelt, ["site", "project", "spelt"], orient="row")
    return rows.join(changes, on=["site", "project"], maintain_order="left").with_columns(project="spelt").drop("spelt")


def in_tariffs(conn: Connection) -> list[tuple[str, str]]:
    """Return the site and name of each project that has ever had a tariff of its own, the latest first."""
    versions = reversed(load_catalog(conn, allow_empty=True).tariffs)
    return [(version.name, tariff.project) for version in versions for tariff in version.spec if tariff.project]


def twins(conn: Connection) -> dict[int, list[int]]:
    """Return the twins of each project that has any."""
    alike = defaultdict[tuple[str, str], set[int]](set)
    for row in conn.execute(_ALL):
        alike[row.site, row.name.lower()].add(row.party_id)
    return {id_: sorted(ids - {id_}) for ids in alike.values() if len(ids) > 1 for id_ in ids}
