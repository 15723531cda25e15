"""People and projects, and the names that they go by at each site."""

from collections.abc import Iterable
from typing import Literal
from unicodedata import normalize

import polars as pl
from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, func, select, true

from joulebook.access.caller import Caller
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import aliases, members, people, projects
from joulebook.errors import Invalid, NotFound
from joulebook.fields import Text
from joulebook.sites.store import load_catalog

Kind = Literal["user", "project"]
TABLES = {"user": people, "project": projects}
ID: dict[Kind, str] = {"user": "person_id", "project": "project_id"}


def identify(conn: Connection, kind: Kind, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the id for each row's `site` and name, making a person or project for a name that is new."""
    wanted = rows.select("site", name=kind).unique(maintain_order=True)
    query = select(aliases.c.site, aliases.c.name, aliases.c.party_id).where(aliases.c.kind == kind)
    known = bulk.load(conn, query.where(bulk.among(conn, aliases.c.name, wanted["name"])))
    new = wanted.join(known, on=["site", "name"], how="anti", maintain_order="left")
    if len(new):
        table = TABLES[kind]
        ids = conn.scalars(table.insert().returning(table.c.id, sort_by_parameter_order=True), new.to_dicts())
        new = new.with_columns(party_id=pl.Series(ids.all()))
        bulk.insert(conn, aliases, new.with_columns(kind=pl.lit(kind)))
        known = pl.concat([known, new])
    return rows.join(known.rename({"name": kind, "party_id": ID[kind]}), on=["site", kind], maintain_order="left")


def enrol(conn: Connection, rows: pl.DataFrame) -> None:
    """Whoever the scheduler ran under a project is a member, unless an admin has said otherwise."""
    pairs = rows.select("person_id", "project_id", role=pl.lit("member")).unique()
    bulk.insert_rows(conn, members, pairs.columns, pairs.rows(), bulk.IGNORE)


def find(conn: Connection, kind: Kind, name: str, visible: ColumnElement[bool] | None = None) -> int:
    """The id for `NAME` or `SITE/NAME`, among the rows of its table that are `visible`."""
    table, name = TABLES[kind], normalize("NFC", name)
    site, _, bare = name.partition("/")
    named = (aliases.c.name == name) | ((aliases.c.name == bare) & (aliases.c.site == site))
    query = select(table.c.id, aliases.c.site).join(aliases, aliases.c.party_id == table.c.id)
    found = dict(conn.execute(query.where(aliases.c.kind == kind, named, true() if visible is None else visible)).all())
    if len(found) > 1:
        raise Invalid(f"{kind} {name!r} is ambiguous; say {' or '.join(f'{s}/{name}' for s in found.values())}")
    if not found:
        raise NotFound(f"there is no {kind} {name!r}")
    return int(next(iter(found)))


def find_or_add(conn: Connection, caller: Caller, kind: Kind, name: str) -> tuple[int, bool]:
    """The id, and whether it is new."""
    try:
        return find(conn, kind, name, caller.at_site(TABLES[kind])), False
    except NotFound:
        sites = [caller.site] if caller.site else sorted({version.name for version in load_catalog(conn).sites})
    site, slash, bare = normalize("NFC", name).partition("/")
    if not slash and len(sites) == 1:
        site, bare = sites[0], site
    if site not in sites or not bare:
        raise Invalid(f"{kind} {name!r} is new, so write it as SITE/NAME, with one of: {', '.join(sites)}")
    return identify(conn, kind, pl.DataFrame({"site": [site], kind: [bare]}))[ID[kind]].item(), True


def names(conn: Connection, kind: Kind, ids: Iterable[int]) -> dict[int, str]:
    """Bare names, or `SITE/NAME` where two share one."""
    table = TABLES[kind]
    namesakes = select(func.count(aliases.c.party_id.distinct())).where(
        aliases.c.kind == kind, aliases.c.name == table.c.name
    )
    query = select(table.c.id, table.c.site, table.c.name, namesakes.scalar_subquery())
    rows = conn.execute(query.where(bulk.among(conn, table.c.id, ids)))
    return {id_: f"{site}/{name}" if count > 1 else name for id_, site, name, count in rows}


class Membership(BaseModel, extra="forbid"):
    project: Text
    user: Text
    role: Literal["member", "manager", "none"] = "member"


def set_member(db: Database, caller: Caller, request: Membership) -> None:
    caller.require()
    with db.write() as conn:
        project_id, _ = find_or_add(conn, caller, "project", request.project)
        person_id, _ = find_or_add(conn, caller, "user", request.user)
        row = pl.DataFrame({"person_id": [person_id], "project_id": [project_id], "role": [request.role]})
        bulk.upsert(conn, members, row, "excluded.{0}")
