"""People and projects, and the names that they go by at each site."""

from collections.abc import Iterable
from functools import cache
from typing import Literal
from unicodedata import normalize

import polars as pl
from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select

from joulebook.access import audit, former
from joulebook.access.caller import Caller
from joulebook.access.tables import departures, former_aliases
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.db.schema import aliases, members, people, projects, runs
from joulebook.errors import Conflict, Invalid, NotFound
from joulebook.fields import Text
from joulebook.sites.store import load_catalog

col = pl.col
Kind = Literal["user", "project"]
TABLES = {"user": people, "project": projects}
ID: dict[Kind, str] = {"user": "person_id", "project": "project_id"}


def identify(conn: Connection, kind: Kind, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the id for each row's `site` and name, making a person or project for a name that is new.

    A name that has changed hands is whose it was at the row's `submit`, or else its `start`. Rows with no times,
    such as a scheduler's list of users, are left out if they have a leaver's login that nobody has taken since.
    """
    past = former.holders(conn, kind, rows[kind])
    if past is None:
        return _by_present_name(conn, kind, rows)
    if "start" not in rows:
        vacant = past.join(_known(conn, kind, past["name"]), on=["site", "name"], how="anti")
        rows = rows.join(vacant, left_on=["site", kind], right_on=["site", "name"], how="anti", maintain_order="left")
        return _by_present_name(conn, kind, rows)
    when = pl.coalesce("submit", "start") if "submit" in rows else col("start")
    whose = rows.select("site", name=kind, when=when).with_row_index().sort("when")
    whose = whose.join_asof(
        past,
        left_on="when",
        right_on="until",
        by=["site", "name"],
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    ).sort("index")
    present = whose.filter(col("party_id").is_null()).select("index", "site", col("name").alias(kind))
    present = _by_present_name(conn, kind, present)
    rows = rows.with_columns(whose["party_id"].scatter(present["index"], present[ID[kind]]).alias(ID[kind]))
    if "name" in rows:  # a forgotten person's jobs keep no name
        rows = rows.with_columns(name=pl.when(~whose["forgotten"].fill_null(False)).then("name"))
    return rows


def _by_present_name(conn: Connection, kind: Kind, rows: pl.DataFrame) -> pl.DataFrame:
    wanted = rows.select("site", name=kind).unique(maintain_order=True)
    known = _known(conn, kind, wanted["name"])
    new = wanted.join(known, on=["site", "name"], how="anti", maintain_order="left")
    if len(new):
        table = TABLES[kind]
        ids = conn.scalars(table.insert().returning(table.c.id, sort_by_parameter_order=True), new.to_dicts())
        new = new.with_columns(party_id=pl.Series(ids.all()))
        bulk.insert(conn, aliases, new.with_columns(kind=pl.lit(kind)))
        known = pl.concat([known, new])
    return rows.join(known.rename({"name": kind, "party_id": ID[kind]}), on=["site", kind], maintain_order="left")


def _known(conn: Connection, kind: Kind, names: pl.Series) -> pl.DataFrame:
    query = select(aliases.c.site, aliases.c.name, aliases.c.party_id).where(aliases.c.kind == kind)
    return bulk.load(conn, query.where(bulk.among(conn, aliases.c.name, names)))


def holder_now(conn: Connection, kind: Kind, site: str, name: str) -> int:
    """Who has the name now; a leaver's login passes to someone new."""
    return int(_by_present_name(conn, kind, pl.DataFrame({"site": [site], kind: [name]}))[ID[kind]].item())


def require_present(conn: Connection, person_id: int) -> None:
    if how := conn.scalar(select(departures.c.how).filter_by(person_id=person_id)):
        raise Conflict(f"{names(conn, 'user', [person_id])[person_id]} has been {how}")


def enrol(conn: Connection, rows: pl.DataFrame) -> None:
    """Whoever the scheduler ran under a project is a member, unless an admin has said otherwise."""
    pairs = rows.select("person_id", "project_id", role=pl.lit("member")).unique()
    left = select(departures.c.person_id).where(bulk.among(conn, departures.c.person_id, pairs["person_id"].unique()))
    pairs = pairs.join(bulk.load(conn, left), on="person_id", how="anti")
    bulk.insert_rows(conn, members, pairs.columns, pairs.rows(), bulk.IGNORE)


@cache
def _called(kind: Kind) -> Select[int, str, str]:
    a, table = aliases.c, TABLES[kind]
    named = (a.name == bindparam("whole")) | ((a.name == bindparam("bare")) & (a.site == bindparam("at")))
    return select(table.c.id, a.site, a.name).join(aliases, a.party_id == table.c.id).where(a.kind == kind, named)


def find(conn: Connection, kind: Kind, name: str, visible: ColumnElement[bool] | None = None) -> int:
    """The id for `NAME` or `SITE/NAME`, among the rows of its table that are `visible`."""
    site, _, bare = (name := normalize("NFC", name)).partition("/")
    query = _called(kind) if visible is None else _called(kind).where(visible)
    rows = conn.execute(query, {"whole": name, "at": site, "bare": bare}).all()
    # A scheduler may log a name with a slash in it, which must not make another ambiguous for good.
    found = {row.id: row.site for row in [row for row in rows if row.name == bare] or rows}
    if len(found) > 1:
        raise Invalid(f"{kind} {name!r} is ambiguous; say {' or '.join(f'{s}/{name}' for s in found.values())}")
    if not found:
        raise NotFound(f"there is no {kind} {name!r}")
    return int(next(iter(found)))


def find_or_add(conn: Connection, caller: Caller, kind: Kind, name: str, pass_on: bool = False) -> tuple[int, bool]:
    """The id, and whether it is new. Only `pass_on` gives a leaver's login away, so no old list brings them back."""
    try:
        return find(conn, kind, name, caller.at_site(TABLES[kind])), False
    except NotFound:
        sites = [caller.site] if caller.site else sorted({version.name for version in load_catalog(conn).sites})
    site, slash, bare = normalize("NFC", name).partition("/")
    if not slash and len(sites) == 1:
        site, bare = sites[0], site
    if site not in sites or not bare:
        raise Invalid(f"{kind} {name!r} is new, so write it as SITE/NAME, with one of: {', '.join(sites)}")
    if not pass_on and former.was_given_up(conn, kind, site, bare):
        raise Conflict("this login was a leaver's; it passes to someone new with a job, or with `joulebook member`")
    return holder_now(conn, kind, site, bare), True


def names(conn: Connection, kind: Kind, ids: Iterable[int]) -> dict[int, str]:
    """Bare names, or `SITE/NAME` where two share one."""
    table = TABLES[kind]
    namesakes = select(func.count(aliases.c.party_id.distinct())).where(
        aliases.c.kind == kind, aliases.c.name == table.c.name
    )
    query = select(table.c.id, table.c.site, table.c.name, namesakes.scalar_subquery())
    rows = conn.execute(query.where(bulk.among(conn, table.c.id, ids)))
    shown = {id_: f"{site}/{name}" if count > 1 else name for id_, site, name, count in rows}
    if kind == "project":  # one that was joined to another keeps its name, for tariffs to find it by
        joined = select(former_aliases.c.party_id, table.c.name).join(table, table.c.id == former_aliases.c.party_id)
        gone = conn.execute(joined.where(former_aliases.c.kind == kind))
        shown |= {id_: former.handle(name, id_) for id_, name in gone if id_ in shown}
    return shown


class Membership(BaseModel, extra="forbid"):
    """`auto` takes back an admin's word: the role follows from their jobs and the scheduler's accounts again."""

    project: Text
    user: Text
    role: Literal["member", "manager", "none", "auto"] = "member"


def set_member(db: Database, caller: Caller, request: Membership) -> None:
    caller.require()
    with db.write() as conn:
        project_id, _ = find_or_add(conn, caller, "project", request.project)
        person_id, _ = find_or_add(conn, caller, "user", request.user, pass_on=request.role != "auto")
        require_present(conn, person_id)
        pair = {"person_id": person_id, "project_id": project_id}
        if request.role == "auto":
            conn.execute(members.delete().filter_by(**pair, set_by="admin"))
            enrol(conn, bulk.load(conn, select(runs.c.person_id, runs.c.project_id).filter_by(**pair).limit(1)))
        else:
            bulk.upsert(conn, members, pl.DataFrame([pair | {"role": request.role, "set_by": "admin"}]), "excluded.{0}")
        audit.record(conn, caller, "member", f"role {request.role}", project_id=project_id, person_id=person_id)
