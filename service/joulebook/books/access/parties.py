"""People and projects, and the names that they go by at each site."""

from collections.abc import Iterable
from functools import cache
from typing import Literal
from unicodedata import normalize

import polars as pl
from sqlalchemy import ColumnElement, Connection, Select, bindparam, case, func, select

from joulebook.books.access import former, spellings
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import aliases, departures, former_aliases, members, people, projects
from joulebook.books.catalog.store import load_catalog, timezones
from joulebook.db import bulk
from joulebook.support.errors import Conflict, Forbidden, Invalid, NotFound

col = pl.col
Kind = Literal["user", "project"]
TABLES = {"user": people, "project": projects}
ID: dict[Kind, str] = {"user": "person_id", "project": "project_id"}


def identify(conn: Connection, kind: Kind, rows: pl.DataFrame, add: bool = True) -> pl.DataFrame:
    """Add the id of each row's person or project, by its `site` and name. A new name makes a new one.

    Without `add`, nothing is written, and a new name gets the id 0.

    If a name has changed hands, the row goes to whoever had it at the row's `submit`, or else its `start`. Rows with no
    times, such as a scheduler's list of users, are left out if their login is a leaver's that nobody has taken since.
    """
    rows = spellings.respelt(conn, rows) if kind == "project" else rows
    past = former.holders(conn, kind, rows[kind])
    if past is None:
        return _by_present_name(conn, kind, rows, add)
    if "start" not in rows:
        vacant = past.join(_known(conn, kind, past["name"]), on=["site", "name"], how="anti")
        rows = rows.join(vacant, left_on=["site", kind], right_on=["site", "name"], how="anti", maintain_order="left")
        return _by_present_name(conn, kind, rows, add)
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
    present = _by_present_name(conn, kind, present, add)
    rows = rows.with_columns(whose["party_id"].scatter(present["index"], present[ID[kind]]).alias(ID[kind]))
    if "name" in rows:  # a forgotten person's jobs keep no name
        rows = rows.with_columns(name=pl.when(~whose["forgotten"].fill_null(False)).then("name"))
    return rows


def _by_present_name(conn: Connection, kind: Kind, rows: pl.DataFrame, add: bool = True) -> pl.DataFrame:
    wanted = rows.select("site", name=kind).unique(maintain_order=True)
    known = _known(conn, kind, wanted["name"])
    new = wanted.join(known, on=["site", "name"], how="anti", maintain_order="left")
    if not add:
        known = pl.concat([known, new.with_columns(party_id=pl.lit(0, pl.Int64))])
    elif len(new):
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
    """The id of whoever has the name now. If nobody does, as with a leaver's login, a new party is made."""
    row = pl.DataFrame({"site": [site], kind: [name]})
    row = spellings.respelt(conn, row) if kind == "project" else row
    return int(_by_present_name(conn, kind, row)[ID[kind]].item())


def require_present(conn: Connection, person_id: int) -> None:
    if how := conn.scalar(select(departures.c.how).filter_by(person_id=person_id)):
        raise Conflict(f"{names(conn, 'user', [person_id])[person_id]} has been {how}")


def enrol(conn: Connection, rows: pl.DataFrame) -> None:
    """Make each row's person a member of its project, unless they have left or already have a role in it."""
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
    """The id for `NAME` or `SITE/NAME`, among the rows of its table that are `visible`.

    A project's name may be in any letter case, but the exact spelling comes first.
    """
    site, _, bare = (name := normalize("NFC", name)).partition("/")
    query = _called(kind) if visible is None else _called(kind).where(visible)
    rows = conn.execute(query, {"whole": name, "at": site, "bare": bare}).all()
    # A logged name may itself contain a slash. Reading it as SITE/NAME comes first, or both would be ambiguous.
    rows = [row for row in rows if row.name == bare] or rows
    if not rows and kind == "project":
        spelt = spellings.stored_as(conn, bare).get(site) if bare else None
        for at, stored in ({site: spelt} if spelt else spellings.stored_as(conn, name)).items():
            rows = [*rows, *conn.execute(query, {"whole": None, "at": at, "bare": stored})]
    found = {row.id: row.site for row in rows}
    if len(found) > 1:
        raise Invalid(f"{kind} {name!r} is ambiguous; say {' or '.join(f'{s}/{name}' for s in found.values())}")
    if not found:
        raise NotFound(f"there is no {kind} {name!r}")
    return int(next(iter(found)))


def find_person(conn: Connection, caller: Caller, login: str) -> int:
    """Find a person for an admin. A leaver's old login does not find them, but the error gives their new name."""
    try:
        return find(conn, "user", login, caller.at_site(people))
    except NotFound as error:
        f = former_aliases.c
        had = select(f.party_id).where(f.kind == "user", (f.name == login) | (f.site + "/" + f.name == login))
        if not (leavers := names(conn, "user", conn.scalars(had.where(caller.at_site(former_aliases))))):
            raise
        raise NotFound(f"{error} now; it was the login of {' and '.join(leavers.values())}") from None


def find_or_add(conn: Connection, caller: Caller, kind: Kind, name: str, pass_on: bool = False) -> tuple[int, bool]:
    """Return the party's id, and whether it was added.

    A leaver's login is refused unless `pass_on` is set, so that importing an old list does not bring them back.
    """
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


def project_timezones(conn: Connection, ids: Iterable[int]) -> dict[int, str]:
    """The name of the time zone of each project's site."""
    zones, query = timezones(conn), select(projects.c.id, projects.c.site).where(bulk.among(conn, projects.c.id, ids))
    return {row.id: zones[row.site] for row in conn.execute(query)}


def names(conn: Connection, kind: Kind, ids: Iterable[int]) -> dict[int, str]:
    """The name to show for each id: the bare name, or `SITE/NAME` if two parties share it."""
    table = TABLES[kind]
    namesakes = select(func.count(aliases.c.party_id.distinct())).where(
        aliases.c.kind == kind, aliases.c.name == table.c.name
    )
    called = case((namesakes.scalar_subquery() > 1, table.c.site + "/" + table.c.name), else_=table.c.name)
    shown: dict[int, str] = dict(
        conn.execute(select(table.c.id, called).where(bulk.among(conn, table.c.id, ids))).all()
    )
    if kind == "project":  # a project that was joined into another keeps its stored name, because tariffs refer to it
        joined = select(former_aliases.c.party_id, table.c.name).join(table, table.c.id == former_aliases.c.party_id)
        gone = conn.execute(joined.where(former_aliases.c.kind == kind))
        shown |= {row.party_id: former.handle(row.name, row.party_id) for row in gone if row.party_id in shown}
    return shown


def twin_notes(conn: Connection, project_ids: Iterable[int]) -> dict[int, str]:
    """Tell an admin which of these projects an earlier release stored twice, in different letter case."""
    twins = spellings.twins(conn)
    called = names(conn, "project", twins)
    notes = {}
    for project_id in twins.keys() & set(project_ids):
        # Slurm logs lower case, so that one is likely to have the runs.
        other, keep = sorted(called[id_] for id_ in (project_id, twins[project_id][0]))
        notes[project_id] = (
            f"{keep} and {other} are stored as two projects, so one's jobs do not draw on the other's grants; "
            f"to make them one, run: joulebook project join {keep} {other}"
        )
    return notes


def find_whole(conn: Connection, caller: Caller, user: str, kind: Kind = "user") -> int:
    """Find a person or project for a change that affects all its sites. An admin of only some of them is refused."""
    party_id = find_person(conn, caller, user) if kind == "user" else find(conn, kind, user, caller.at_site(projects))
    for table in (aliases, former_aliases):
        if conn.scalar(select(table.c.site).filter_by(kind=kind, party_id=party_id).where(~caller.at_site(table))):
            raise Forbidden(f"{user} is also at another site, so this needs an admin of all sites")
    return party_id
